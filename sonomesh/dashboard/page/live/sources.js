// The list of sources, and the reason when there is none.

import { find, html, write } from "../elements.js";
import { coordinates, distance, percent } from "../format.js";
import { conditionOf } from "../health.js";
import { scene } from "../scene.js";
import { tracks } from "./tracks.js";

export function showSources() {
  write(find("#notes"), summary());
  find("#notes").classList.toggle("warning", Boolean(obstacles().length));
  // Rows are emptied and never removed, so that nothing below them jumps.
  const list = find("#sources");
  const byRow = new Map([...tracks.values()].map((each) => [each.row, each]));
  while (list.children.length <= Math.max(...byRow.keys())) list.append(html("li"));
  [...list.children].forEach((item, row) => fill(item, byRow.get(row)));
}

function obstacles() {
  const { note, room_notes = {} } = scene.estimate ?? {};
  const rooms = Object.entries(room_notes).map(([room, reason]) => `Room ${room}: ${reason}.`);
  return note ? [note] : rooms;
}

function summary() {
  if (!scene.estimate) return "Waiting for the first sound.";
  if (scene.estimate.note) return scene.estimate.note;
  const nodes = scene.status?.nodes ?? [];
  const used = nodes.filter(({ name }) => conditionOf(name).isUsed).length;
  const count = `${used < nodes.length ? `${used} of ` : ""}${nodes.length} nodes`;
  const heard = tracks.size ? "Located" : "No source heard";
  return [nodes.length ? `${heard} by ${count}.` : `${heard}.`, ...obstacles()].join(" ");
}

function fill(item, source) {
  if (!source) {
    item.className = "";
    return item.replaceChildren();
  }
  const { label, colour, sounds, room, position, confidence, radius_m, doubt, error_m } = source;
  const clock = source.time && new Date(source.time).toLocaleTimeString();
  const truth = error_m == null ? "" : `${distance(error_m)} from the truth`;
  const about = [room && `in ${room}`, clock, truth].filter(Boolean).join(", ");
  const sure = `${percent(confidence)} sure within ${radius(radius_m)}`;
  item.className = `colour-${colour} ${sounds ? "" : "paused"}`;
  item.replaceChildren(
    html("b", {}, label),
    html("span", { class: "about detail" }, about),
    html("span", { class: "position" }, coordinates(position, scene.room.outdoors ? 0 : 2)),
    html("span", { class: "sure" }, sure),
    html("span", { class: "doubt" }, doubt ?? ""),
  );
}

const radius = (m) => (m < 1 ? `${Math.round(100 * m)} cm` : `${m.toFixed(m < 10 ? 1 : 0)} m`);
