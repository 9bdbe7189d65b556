// The History tab's layer: where sound came from most, the listed events, and the chosen one.

import { svg } from "../elements.js";
import { map } from "../map/map.js";
import { NAMED_PLACES } from "./list.js";

const GREATEST_RADIUS = 30; // pixels, as are the next three
const LEAST_RADIUS = 3;
const RING_RADIUS = 13;
const REACH = 16; // of a click

/** `shown` has the `places`, the `events` and the `chosen` one. A click calls `choose(event)`. */
export function historyLayer(shown, choose) {
  function draw(to) {
    const { places, events, chosen } = shown;
    return [
      ...places.map((place) => disc(to, place, places[0].duration_s)).reverse(),
      ...events.map(({ x, y }) => svg("circle", { class: "past", r: 2, transform: to.at([x, y]) })),
      ...places.slice(0, NAMED_PLACES).map(({ x, y }, rank) => {
        const attributes = { class: "label rank", y: -RING_RADIUS - 8, transform: to.at([x, y]) };
        return svg("text", attributes, String(rank + 1));
      }),
      ...(chosen ? [ring(to, chosen)] : []),
    ];
  }

  function click([x, y]) {
    const away = (event) => Math.hypot(event.x - x, event.y - y) * map.to.scale;
    const [nearest] = shown.events.toSorted((one, other) => away(one) - away(other));
    choose(nearest && away(nearest) < REACH ? nearest : null);
  }

  return { tab: "history", draw, click };
}

/** Its area is in proportion to how long sound came from there. */
function disc(to, { x, y, duration_s }, longest_s) {
  const r = Math.max(GREATEST_RADIUS * Math.sqrt(duration_s / longest_s) || 0, LEAST_RADIUS);
  return svg("circle", { class: "place", r, transform: to.at([x, y]) });
}

function ring(to, { x, y, radius_m }) {
  const r = Math.max(radius_m * to.scale, RING_RADIUS);
  return svg("circle", { class: "chosen", r, transform: to.at([x, y]) });
}
