// The Live tab's layers: the SBL map, and the sources with their trails.

import { svg } from "../elements.js";
import { heat, Raster } from "../map/raster.js";
import { scene, sceneMs } from "../scene.js";
import { steps, tracks, TRAIL_MS } from "./tracks.js";

const DEVIATIONS_95 = 2.448; // the ellipse that holds 95% of a Gaussian in a plane
const LIKELY = 0.5;
const SURE = 0.9;
const RING_RADIUS = 13; // pixels
const COLOURS = Array.from({ length: 256 }, (_, level) => heat(level / 255));

export function powerLayer() {
  const raster = new Raster();
  let painted = null;

  function draw(to) {
    const { map } = scene;
    if (!map) return [];
    const axes = [map.axes[0], map.axes[to.up]];
    const pixels = to.up === 1 ? map.plan : map.side;
    if (map !== painted) raster.paint(colours(pixels), axes[0].cells, axes[1].cells);
    painted = map;
    raster.element.classList.toggle("quiet", !tracks.size);
    const corner = (end) => axes.map((axis) => edges(axis)[end]);
    return [raster.place(to, corner(0), corner(1))];
  }

  return { tab: "live", level: "floor", draw };
}

/** `pixels` is base64, a byte for each cell. The least is drawn as the floor. */
function colours(pixels) {
  const levels = Array.from(atob(pixels), (letter) => letter.charCodeAt(0));
  const least = levels.reduce((a, b) => Math.min(a, b), 254);
  return levels.map((level) => COLOURS[Math.round((255 * (level - least)) / (255 - least))]);
}

/** From the first cell's outer edge to the last one's, in metres. */
function edges({ first, last, cells }) {
  const half = cells > 1 ? (last - first) / (cells - 1) / 2 : 0.1;
  return [first - half, last + half];
}

export const sourceLayer = () => ({
  tab: "live",
  draw: (to) => [...trails(to), ...[...tracks.values()].map((each) => source(to, each))],
});

/** The variances and covariance in a plane. Unlikely rivals swell a sure event's own. */
function moments({ type, confidence, covariance, radius_m }, up) {
  const round = (radius_m / DEVIATIONS_95) ** 2;
  if (type === "event" && confidence >= SURE) return [round, 0, round];
  return [covariance[0][0], covariance[0][up], covariance[up][up]];
}

function source(to, found) {
  const { id, position, confidence, colour, sounds } = found;
  const [a, b, c] = moments(found, to.up);
  const spread = Math.hypot((a - c) / 2, b);
  const radius = (variance) => DEVIATIONS_95 * Math.sqrt(Math.max(variance, 0)) * to.scale;
  const degrees = (Math.atan2(2 * b, a - c) * 90) / Math.PI;
  const kinds = `${confidence < LIKELY ? "unsure" : ""} ${sounds ? "" : "paused"}`;
  return svg(
    "g",
    { class: `source colour-${colour} ${kinds}`, transform: to.at(position) },
    svg("ellipse", {
      rx: radius((a + c) / 2 + spread),
      ry: radius((a + c) / 2 - spread),
      transform: `rotate(${(to.turned ? 90 : 0) - degrees})`, // the screen's y runs down
    }),
    svg("circle", { class: "ring", r: RING_RADIUS }),
    svg("text", { class: "label", x: -22, y: -22 }, id),
  );
}

/** A dot for each recent position, joined to the one before it of the same source. */
function trails(to) {
  const before = new Map();
  return steps.flatMap(({ id, position, colour, seenMs }) => {
    const [x2, y2] = to.pixel(position);
    const [x1, y1] = before.get(id) ?? [x2, y2];
    before.set(id, [x2, y2]);
    const opacity = 0.7 * Math.max(1 - (sceneMs() - seenMs) / TRAIL_MS, 0);
    return [
      svg("line", { class: `trail colour-${colour}`, x1, y1, x2, y2, opacity }),
      svg("line", { class: `trail step colour-${colour}`, x1: x2, y1: y2, x2, y2, opacity }),
    ];
  });
}
