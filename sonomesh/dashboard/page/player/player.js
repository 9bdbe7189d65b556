// The controls of a recording. Each page plays it by itself, from the moment that it is opened.

import { find, html, write } from "../elements.js";
import { dateAndTime, elapsed } from "../history/times.js";
import { onFrame, scene } from "../scene.js";
import { currentTab, showTab } from "../tabs.js";
import { Playback } from "./playback.js";

const TICK_MS = 100;
const LONGEST_TICK_MS = 500; // after a longer one, the machine slept
const SPEEDS = [0.5, 1, 2, 4, 8];

const playback = new Playback();
let [isPlaying, tickedMs, origin_s] = [false, 0, null];

const title = html("b");
const date = html("span", { id: "played-date" });
const toggle = html("button", { type: "button", class: "primary" });
const position = html("input", { type: "range", step: "any", value: 0, "aria-label": "Position" });
const time = html("span", { id: "played" });
const speed = html(
  "select",
  { "aria-label": "Speed" },
  ...SPEEDS.map((value) => html("option", { value }, `${value}×`)),
);
speed.value = 1;
const controls = html("div", {}, toggle, position, time, speed);
const bar = html("fieldset", { id: "player", class: "card" }, html("p", {}, title, date), controls);

toggle.addEventListener("click", () => {
  if (isPlaying) isPlaying = false;
  else play(playback.hasEnded ? 0 : null);
  show();
});
position.addEventListener("input", () => {
  playback.seek(position.valueAsNumber);
  showTab("live");
  show();
});
onFrame(({ record, at_s }) => {
  if (at_s && record.type === "status") origin_s = Date.parse(record.time) / 1000 - at_s;
});

/** From this time on, or with `null` from where it is. */
export function play(at_s) {
  if (at_s !== null) playback.seek(at_s);
  isPlaying = true;
  showTab("live");
}

/** Takes what the server says of its recording, or `undefined` if it serves a live site. */
export function takeRecording(recording) {
  const before = playback.recording;
  const isAnother = before ? before.id !== recording?.id : recording && scene.room;
  if (isAnother) return location.reload();
  if (!recording) return;
  playback.recording = recording;
  if (!before) open(recording);
  show();
}

function open({ title: name, has_frames }) {
  document.body.dataset.recording = has_frames ? "frames" : "events";
  document.title = `${name} – sonomesh`;
  write(title, name);
  write(find("#tab-live"), "Replay");
  find("#banners").prepend(bar);
  if (!has_frames) showTab("history");
  isPlaying = currentTab() === "live";
  setInterval(tick, TICK_MS);
  tick();
}

function tick() {
  const passedMs = Math.min(performance.now() - tickedMs, LONGEST_TICK_MS);
  tickedMs = performance.now();
  bar.disabled = document.body.dataset.link === "lost";
  if (document.hidden || bar.disabled) return;
  playback.advance(isPlaying ? (speed.value * passedMs) / 1000 : 0, Number(speed.value));
  if (isPlaying && playback.hasEnded) {
    isPlaying = false;
    showTab("history");
  }
  show();
}

function show() {
  const { at_s, recording } = playback;
  const start_s = origin_s ?? recording.started_s;
  const length = elapsed(recording.duration_s) + (recording.is_whole ? "" : " so far");
  write(date, start_s === null ? "" : `Recorded ${dateAndTime(start_s + at_s)}`);
  write(time, `${elapsed(at_s)} / ${length}`);
  write(toggle, isPlaying ? "Pause" : "Play");
  position.max = recording.duration_s;
  position.value = at_s;
  position.setAttribute("aria-valuetext", elapsed(at_s));
}
