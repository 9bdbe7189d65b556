// The list of sources, and the reason when there is none.

import { find, html, write } from "../elements.js";
import { chance, coordinates, distance, whole } from "../format.js";
import { conditionOf } from "../health.js";
import { onForget, scene } from "../scene.js";
import { tracks } from "./tracks.js";

let outdated = null; // the status from while there was a note, whose clocks may be known by now

export function showSources() {
  const { text, warns = false } = summary();
  write(find("#notes"), text);
  find("#notes").classList.toggle("warning", warns);
  const error_m = scene.status?.median_error_m;
  write(find("#score"), error_m == null ? "" : `Median error ${distance(error_m)}.`);
  const list = find("#sources");
  const byRow = new Map([...tracks.values()].map((each) => [each.row, each]));
  while (list.children.length <= Math.max(...byRow.keys())) list.append(html("li"));
  [...list.children].forEach((item, row) => fill(item, byRow.get(row)));
  // Rows are emptied and never shrink, so that nothing below them jumps.
  for (const part of parts().filter(({ offsetHeight }) => offsetHeight)) {
    part.style.minHeight = `${part.getBoundingClientRect().height}px`;
  }
}

const parts = () => [find("#heard"), ...find("#sources").children];

function shrink() {
  for (const part of parts()) part.style.minHeight = "";
}

onForget(shrink);

function summary() {
  const { estimate, status, room } = scene;
  if (!estimate) return { text: "Waiting for the nodes." };
  if (estimate.note) {
    outdated = status;
    return { text: estimate.note, warns: true };
  }
  const nodes = status && status !== outdated ? status.nodes : [];
  const used = nodes.filter(({ name }) => conditionOf(name).isUsed).length;
  if (nodes.length && used < room.nodes_needed && !tracks.size) {
    const text = `Too few usable nodes for a position: ${used} of the ${room.nodes_needed} needed.`;
    return { text, warns: true };
  }
  const count = `${used < nodes.length ? `${used} of ` : ""}${nodes.length} nodes`;
  const by = nodes.length ? ` by ${count}` : "";
  const heard = tracks.size ? `Located${by}.` : `No source heard${by}.`;
  const rooms = Object.entries(estimate.room_notes).map(([name, why]) => `Room ${name}: ${why}.`);
  return { text: [heard, ...rooms].join(" "), warns: rooms.length > 0 };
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
  const sure = `${chance(confidence)} sure within ${radius(radius_m)}`;
  item.className = `colour-${colour} ${sounds ? "" : "paused"}`;
  item.replaceChildren(
    html("b", {}, label),
    html("span", { class: "about detail" }, about),
    html("span", { class: "position" }, coordinates(position, scene.room.outdoors ? 0 : 2)),
    html("span", { class: "sure" }, sure),
    html("span", { class: "doubt" }, doubt ?? ""),
  );
}

const radius = (m) => (m < 1 ? `${whole(100 * m)}\u00a0cm` : `${+m.toPrecision(2)}\u00a0m`);
