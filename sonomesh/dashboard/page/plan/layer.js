// Draws a plan on the map: the prediction over the floor, and the proposed microphones.

import { svg } from "../elements.js";
import { Labels } from "../map/labels.js";
import { map } from "../map/map.js";
import { heat, Raster } from "../map/raster.js";
import { scene } from "../scene.js";

/** By a map's key in the plan: the values that get the darkest and the brightest colour. */
export const RANGES = { hit_rate: [0.5, 1], error_m: [0.06, 0.02] };
const BRIGHTEST = 0.75; // of the heat map's colours: white marks must still show on it

const raster = new Raster();
let plan = null;

export const colour = (share) => heat(BRIGHTEST * Math.min(Math.max(share, 0), 1) ** 2);

/** Shows the map called `key` of an answer from /api/plan; `null` shows nothing. */
export function showPlan(answer, key) {
  plan = answer;
  if (plan) paint(plan.map[key], RANGES[key]);
  for (const layer of layers) layer.redraw();
}

function paint(columns, [worst, best]) {
  const rows = columns[0].map((_, row) => columns.map((column) => column[row])).reverse();
  const colourOf = (value) => colour(value === null ? 0 : (value - worst) / (best - worst));
  raster.paint(rows.flat().map(colourOf), columns.length, rows.length);
}

function marks(to) {
  const labels = new Labels(to);
  const point = ({ x, y }) => [x, y];
  const proposed = plan.microphones.filter((each) => each.proposed);
  for (const each of plan.microphones) labels.avoid(point(each), 7);
  const mark = (each, kind, d, name) => [
    svg("path", { class: kind, transform: to.at(point(each)), d }),
    ...labels.place(point(each), name, kind),
  ];
  return [
    ...proposed.flatMap((each) => mark(each, "proposed", "M0 -7L6.5 5H-6.5Z", each.id)),
    ...(plan.one_more ? mark(plan.one_more, "one-more", "M-6 0H6M0 -6V6", "one more") : []),
  ];
}

const floor = (to) => [raster.place(to, scene.room.low, scene.room.high)];
const layers = Object.entries({ floor, marks }).map(([level, draw]) =>
  map.addLayer({ tab: "setup", level, draw: (to) => (plan ? draw(to) : []) }),
);
