// The sources that were heard lately. Each keeps its colour and its row through a pause.

import { onForget, sceneMs } from "../scene.js";

export const TRAIL_MS = 30_000;
const MOST_STEPS = 300;
const HOLD_MS = 4000; // longer than a pause between sentences
const EVENT_HOLD_MS = 60_000; // outdoors, sounds are rare and short
const MOST_EVENTS = 5;
const COLOURS = 6; // as many as live.css has

/** Each has a record's fields, and `position`, `label`, `colour`, `row`, `seenMs` and `sounds`. */
export const tracks = new Map();
export const steps = [];
let eventCount = 0;

onForget(() => {
  tracks.clear();
  steps.length = eventCount = 0;
});

export function track(record) {
  const nowMs = sceneMs();
  for (const { id, seenMs, type } of tracks.values()) {
    if (nowMs - seenMs > (type === "event" ? EVENT_HOLD_MS : HOLD_MS)) tracks.delete(id);
  }
  if (record.type === "event") {
    if (tracks.size >= MOST_EVENTS) tracks.delete(Math.min(...tracks.keys()));
    hear({ ...record, id: ++eventCount }, "Event", nowMs);
  } else if (record.type === "estimate") {
    for (const each of tracks.values()) {
      each.sounds = each.type === "event" && nowMs - each.seenMs < HOLD_MS;
    }
    const byId = record.sources.toSorted((a, b) => a.id - b.id);
    for (const source of byId) hear(source, "Source", nowMs);
  }
  while (steps.length > MOST_STEPS || nowMs - steps[0]?.seenMs > TRAIL_MS) steps.shift();
}

function hear(found, noun, seenMs) {
  const { colour, row } = tracks.get(found.id) ?? {
    colour: firstFree("colour", Math.max(found.id - 1, 0), COLOURS),
    row: firstFree("row", 0, Infinity),
  };
  const [position, label] = [[found.x, found.y, found.z], `${noun} ${found.id}`];
  const heard = { ...found, position, label, colour, row, seenMs, sounds: true };
  tracks.set(found.id, heard);
  steps.push(heard);
}

/** The first number from `start` on, modulo `count`, that no track has as its `key`. */
function firstFree(key, start, count) {
  const taken = new Set([...tracks.values()].map((each) => each[key]));
  let number = start;
  while (taken.has(number % count) && number < start + count) number++;
  return number % count;
}
