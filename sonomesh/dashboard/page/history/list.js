// The events of the period, and the places that they came from, in words.

import { html, setChildren } from "../elements.js";
import { chance, coordinates, percent, whole } from "../format.js";
import { scene } from "../scene.js";
import { clock, day, duration, elapsed } from "./times.js";

export const NAMED_PLACES = 3;

export const timeOf = (event) => (event.time ? Date.parse(event.time) / 1000 : event.start_s);
export const counted = (count) => `${whole(count)} event${count === 1 ? "" : "s"}`;
export const keyOf = (event) => [timeOf(event), event.x, event.y, event.label].join();

const where = (point) => coordinates(point, scene.room?.outdoors ? 0 : 2);

export function placeItems(places) {
  const total_s = places.reduce((sum, place) => sum + place.duration_s, 0) || 1;
  return places.slice(0, NAMED_PLACES).map(({ x, y, events, duration_s }) => {
    const amount = `${percent(duration_s / total_s)}: ${duration(duration_s)} in ${counted(events)}`;
    return html("li", {}, html("b", {}, where([x, y])), " ", html("span", { class: "detail" }, amount));
  });
}

export class EventList {
  #items = new Map(); // kept from one answer to the next, with the focus

  constructor(choose) {
    this.choose = choose;
    this.element = html("ul", { id: "events", "aria-label": "Events, newest first" });
  }

  show(events) {
    const item = (event) => this.#items.get(keyOf(event)) ?? this.#item(event);
    this.#items = new Map(events.map((event) => [keyOf(event), item(event)]));
    setChildren(this.element, [...this.#items.values()]);
  }

  mark(chosen) {
    for (const [key, item] of this.#items) {
      item.firstChild.setAttribute("aria-pressed", Boolean(chosen) && key === keyOf(chosen));
    }
  }

  #item(event) {
    const { x, y, z, room, label, confidence, bearing_deg, has_range } = event;
    const about = [label, duration(event.end_s - event.start_s), room].filter(Boolean);
    const button = html(
      "button",
      { type: "button" },
      html("b", {}, when(event)),
      html("span", {}, has_range ? where([x, y, z]) : `towards ${Math.round(bearing_deg)}°`),
      html("span", { class: "detail" }, about.join(", ")),
      html("span", { class: "detail" }, `${chance(confidence)} sure`),
    );
    button.addEventListener("click", () => this.choose(event));
    return html("li", {}, button);
  }
}

export function when(event) {
  const time_s = timeOf(event);
  return event.time ? `${day(time_s)}, ${clock(time_s)}` : elapsed(time_s, 1);
}

export function description(event) {
  const { x, y, z, confidence, radius_m, arrivals_s, doubt } = event;
  const sure = `${chance(confidence)} sure within ${radius_m.toFixed(1)} m`;
  const heard = `from ${Object.keys(arrivals_s).length} microphones`;
  return `${when(event)} at ${where([x, y, z])}: ${sure}, ${heard}${doubt ? ` (${doubt})` : ""}.`;
}
