// A node's condition in a word, from its link, its clock and its microphone.

import { isRecorded, scene } from "./scene.js";

const NO_SIGNAL = "dead:"; // begins the fault of a microphone that is muted or unplugged

// `kind` is a CSS class. `isUsed` tells whether its sound counts towards the positions.
const CONDITIONS = {
  unknown: { kind: "live", word: "microphone" },
  live: { kind: "live", word: "live", isUsed: true },
  recorded: { kind: "live", word: "recorded", isUsed: true },
  silent: { kind: "silent", word: "quiet", isUsed: true },
  waiting: { kind: "waiting", word: "not joined", isTrouble: true },
  dead: { kind: "dead", word: "offline", isTrouble: true },
  unsynchronised: { kind: "waiting", word: "synchronising", isTrouble: true },
  muted: { kind: "faulty", word: "no signal", reason: "muted or unplugged?", isTrouble: true },
  faulty: { kind: "faulty", word: "faulty", isTrouble: true },
};

export function conditionOf(name) {
  const node = scene.status?.nodes.find((each) => each.name === name);
  if (!node) return CONDITIONS.unknown;
  if (["waiting", "dead"].includes(node.state)) return CONDITIONS[node.state];
  const faults = scene.estimate?.faults ?? {};
  const reason = Object.hasOwn(faults, name) && faults[name];
  const isUsed = node.clock_error_us != null;
  if (reason && reason.startsWith(NO_SIGNAL)) return CONDITIONS.muted;
  if (reason) return { ...CONDITIONS.faulty, reason, isUsed };
  if (isUsed && node.state === "live" && isRecorded()) return CONDITIONS.recorded;
  return CONDITIONS[isUsed ? node.state : "unsynchronised"];
}
