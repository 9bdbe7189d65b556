// What tells a view's scale: the grid and its numbers, a scale bar and north.

import { gridLine, svg, tick } from "../elements.js";

const LEAST_GAP = 44; // pixels between grid lines
const DIGIT_GAP = 11; // and for each digit of their numbers
const LEAST_BAR = 60; // pixels
const CORNER = 22; // pixels kept clear for the axes' names

/** Round values along the screen's x (0) or y (1), each with its pixel. */
function ticks(to, side) {
  const axis = to.turned ? 1 - side : side;
  const ends = [[to.left, to.top], [to.right, to.bottom]].map((pixel) => to.metres(pixel)[axis]);
  const digits = Math.max(...to.centre.map((m) => m.toFixed().length));
  const step = to.roundLength(Math.max(LEAST_GAP, DIGIT_GAP * digits));
  const first = Math.ceil(Math.min(...ends) / step);
  const length = Math.floor(Math.max(...ends) / step) - first + 1;
  return Array.from({ length }, (_, n) => {
    const m = Number(((first + n) * step).toFixed(1));
    return [m, to.pixel([m, m])[side]];
  });
}

export const grid = (to) => [
  ...ticks(to, 0).map(([, x]) => gridLine(x, to.top, x, to.bottom)),
  ...ticks(to, 1).map(([, y]) => gridLine(to.left, y, to.right, y)),
];

export function axes(to) {
  const names = ["x", "xyz"[to.up]];
  const [across, upright] = to.turned ? names.toReversed() : names;
  return [
    ...ticks(to, 0)
      .filter(([, x]) => x < to.right - 2.5 * CORNER)
      .map(([m, x]) => tick(x, to.bottom + 12, m)),
    ...ticks(to, 1)
      .filter(([, y]) => y > to.top + CORNER)
      .map(([m, y]) => tick(to.left - 5, y, m, "up")),
    tick(to.right, to.bottom + 12, `${across} (m)`, "up"),
    tick(to.left - 5, to.top + 6, `${upright} (m)`, "up"),
  ];
}

export function scaleBar(to) {
  const m = to.roundLength(LEAST_BAR);
  return svg(
    "g",
    { class: "scale", transform: `translate(${to.left + 14} ${to.bottom - 12})` },
    svg("path", { d: `M0 -5V0H${m * to.scale}V-5` }),
    svg("text", { x: (m * to.scale) / 2, y: -7 }, m < 1000 ? `${m} m` : `${m / 1000} km`),
  );
}

/** Outdoors, y runs north. */
export const compass = (to) =>
  svg(
    "g",
    { class: "compass", transform: `translate(${to.right - 20} ${to.top + 18})` },
    svg("title", {}, "North"),
    svg("text", {}, "N"),
    svg("path", { d: "M0 28V6M-5 13L0 6L5 13" }),
  );
