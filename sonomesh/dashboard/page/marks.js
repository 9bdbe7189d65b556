// The shapes in a view of the room. `to` is that view's projection.

import { gridLine, svg, tick } from "./elements.js";
import { DEVIATIONS_95, TRAIL_MS } from "./scene.js";

const LIKELY = 0.5;
const LONGEST_LABEL = 14; // characters; the table has the whole name
const LETTER_WIDTH = 7; // pixels
const CROWD = { wide: 40, tall: 24 }; // pixels

export const at = (to, point) => `translate(${to.pixel(point)})`;

export function axes(to) {
  const middle = (to.top + to.bottom) / 2;
  const upward = tick(0, 0, `${"xyz"[to.up]} (m)`);
  upward.setAttribute("transform", `translate(${to.left - 30} ${middle}) rotate(-90)`);
  return [
    ...to.ticks(0).flatMap((m) => [
      gridLine(to.x(m), to.top, to.x(m), to.bottom),
      tick(to.x(m), to.bottom + 12, m),
    ]),
    ...to.ticks(to.up).flatMap((m) => [
      gridLine(to.left, to.y(m), to.right, to.y(m)),
      tick(to.left - 7, to.y(m), m, "up"),
    ]),
    tick((to.left + to.right) / 2, to.bottom + 28, "x (m)"),
    upward,
  ];
}

export function room(to, { name, outline, middle }) {
  const walls = svg("polygon", { class: "walls", points: outline.map(to.pixel).join(" ") });
  const [x, y] = to.pixel(middle);
  return name ? [walls, svg("text", { class: "room", x, y }, shortened(name))] : [walls];
}

const shortened = (name) =>
  name.length > LONGEST_LABEL ? `${name.slice(0, LONGEST_LABEL - 1)}…` : name;

export function microphones(to, all, states, labelled) {
  const pixels = all.map(({ position }) => to.pixel(position));
  return all.map((one, index) => {
    // Of two neighbours, the upper one has its name above.
    const [x, y] = pixels[index];
    const crowded = pixels.some(
      ([otherX, otherY], other) =>
        Math.abs(otherX - x) < CROWD.wide &&
        otherY - y < CROWD.tall &&
        (otherY > y || (otherY === y && other < index)),
    );
    return microphone(to, one, states.get(one.name) ?? "", labelled, crowded);
  });
}

function microphone(to, { name, position }, state, labelled, above) {
  return svg(
    "g",
    { class: `microphone ${state}`, transform: at(to, position) },
    svg("title", {}, name),
    svg("path", { d: "M0 -7L6.5 5H-6.5Z" }),
    labelled ? label(to, position, shortened(name), 18, above) : "",
  );
}

export function source(to, { id, position, covariance, confidence }, labelled) {
  const [a, b, c] = [covariance[0][0], covariance[0][to.up], covariance[to.up][to.up]];
  const spread = Math.hypot((a - c) / 2, b);
  const radius = (variance) => DEVIATIONS_95 * Math.sqrt(Math.max(variance, 0)) * to.scale;
  const degrees = (Math.atan2(2 * b, a - c) * 90) / Math.PI;
  return svg(
    "g",
    { class: confidence < LIKELY ? "source unsure" : "source", transform: at(to, position) },
    svg("ellipse", {
      rx: radius((a + c) / 2 + spread),
      ry: radius((a + c) / 2 - spread),
      transform: `rotate(${-degrees})`, // the screen's y runs down
    }),
    svg("circle", { class: "ring", r: 13 }),
    labelled ? label(to, position, `source ${id}`, 36) : "",
  );
}

/** A dot for each recent position, joined to the one before it of the same source. */
export function trails(to, steps) {
  const before = new Map();
  return steps.flatMap(({ id, position, seenMs }) => {
    const [x2, y2] = to.pixel(position);
    const [x1, y1] = before.get(id) ?? [x2, y2];
    before.set(id, [x2, y2]);
    const opacity = 0.7 * Math.max(1 - (performance.now() - seenMs) / TRAIL_MS, 0);
    return [
      svg("line", { class: "trail", x1, y1, x2, y2, opacity }),
      svg("line", { class: "trail step", x1: x2, y1: y2, x2, y2, opacity }),
    ];
  });
}

export const truth = () =>
  svg("g", { class: "truth" }, svg("circle", { r: 22 }), svg("path", { d: "M-7 0H7M0 -7V7" }));

/** Text below or above a point, moved as far as it takes to stay on the dark floor. */
function label(to, point, text, gap, above = false) {
  const [x, y] = to.pixel(point);
  const half = (LETTER_WIDTH * text.length) / 2 + 2;
  const inside = Math.min(Math.max(x, to.left + half), to.right - half);
  const raised = above ? y - gap - 4 > to.top : y + gap + 4 > to.bottom;
  return svg("text", { x: inside - x, y: raised ? 7 - gap : gap }, text);
}
