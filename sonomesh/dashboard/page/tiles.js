// The headline figures, the notes and the list of sources.

import { curve, find, html, write } from "./elements.js";
import { bytes, distance, percent, coordinates, whole } from "./format.js";

const HISTORY_POINTS = 60;

export function showEstimate({ estimate, sources, steps, truth, status }) {
  const faults = Object.entries(estimate.faults).map(([name, fault]) => `${name}: ${fault}.`);
  const rooms = Object.entries(estimate.room_notes).map(([room, note]) => `Room ${room}: ${note}.`);
  write(find("#notes"), [estimate.note ?? "", ...rooms, ...faults].join(" ").trim());
  find("#sources").replaceChildren(...sources.map((source) => html("li", {}, describe(source))));
  find(".key-truth").hidden = !truth.length;

  const [first] = sources;
  const which = estimate.outdoors ? "newest" : "strongest";
  const heard = sources.length > 1 ? `${which} of ${sources.length}` : "x, y, z";
  if (first) fill("#position", coordinates(first.position), `${heard}, from ${estimate.nodes} nodes`);
  else fill("#position", "–", "No source heard");

  write(find("#quality h2"), truth.length ? "Error" : "Confidence");
  if (truth.length) {
    const shown = (error) => (error == null ? "–" : distance(error));
    fill("#quality", shown(first?.error_m), `median ${shown(status?.median_error_m)}`);
  } else {
    const within = first ? `of a source within ${radius(first.radius_m)}` : "";
    fill("#quality", first ? percent(first.confidence) : "–", within);
  }
  const values = steps.map((step) => (truth.length ? step.error_m : step.confidence));
  drawHistory("#quality", values.filter((value) => value != null));
}

const rates = [];

export function showTraffic({ status, raw_bytes_per_s }) {
  const sending = status.nodes.map((node) => node.recent_bytes_per_s).filter(Boolean);
  const total = sending.reduce((sum, rate) => sum + rate, 0);
  const rate = total / (sending.length || 1);
  if (rates.push(rate) > HISTORY_POINTS) rates.shift();
  fill("#rate", `${whole(rate)} B/s`, `mean of ${sending.length} over 10 s`);
  drawHistory("#rate", rates);
  const against = `${bytes(total)}/s instead of ${bytes(raw_bytes_per_s * sending.length)}/s`;
  fill("#share", percent(rate / raw_bytes_per_s, 2), against);
}

const radius = (metres) => (metres < 1 ? `${Math.round(100 * metres)} cm` : `${metres.toFixed(1)} m`);

function describe({ id, room, position, confidence, doubt }) {
  const where = room ? `in ${room} at` : "at";
  const text = `Source ${id} ${where} ${coordinates(position)}, ${percent(confidence)} sure`;
  return doubt ? `${text}: ${doubt}` : text;
}

function fill(tile, value, detail) {
  write(find(`${tile} .value`), value);
  write(find(`${tile} .detail`), detail);
}

function drawHistory(tile, values) {
  const recent = values.slice(-HISTORY_POINTS);
  const peak = Math.max(...recent) || 1;
  const gap = 100 / (recent.length - 1);
  const points = recent.map((value, n) => [gap * n, 30 * (1 - value / peak)]);
  find(`${tile} .history`).replaceChildren(...(recent.length > 1 ? curve(points, 30) : []));
}
