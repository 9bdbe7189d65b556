// One view of the room: from above where `up` is 1 (y), and from the side where it is 2 (z).

import { svg } from "./elements.js";
import { coordinates } from "./format.js";
import { edges, paint } from "./heatmap.js";
import * as marks from "./marks.js";
import { Projection } from "./projection.js";

const MOST_LABELS = 24; // more names than this would hide the map

export class RoomView {
  constructor(element, up) {
    Object.assign(this, { element, up });
    this.floor = element.querySelector(".floor");
    this.canvas = element.querySelector("canvas");
    this.picture = element.querySelector("svg");
    this.drawing = svg("g");
    this.truths = svg("g"); // these outlast a frame, to keep the focus and the pointer
    this.picture.append(this.drawing, this.truths);
  }

  draw(scene) {
    const fromAbove = this.up === 1;
    const tallest = Math.max(innerHeight * (fromAbove ? 0.6 : 0.3), 200);
    const to = new Projection(scene.room, this.up, this.element.clientWidth, tallest);
    this.projection = to;
    this.picture.setAttribute("height", to.height);
    put(this.floor, to.left, to.top, to.right - to.left, to.bottom - to.top);
    const { microphones, rooms } = scene.room;
    this.outlines = rooms.map(({ outline }) => outline);
    if (fromAbove) this.floor.style.clipPath = floors(to, this.outlines);
    this.drawMap(scene);
    const named = fromAbove && microphones.length <= MOST_LABELS;
    this.drawing.replaceChildren(
      ...marks.axes(to),
      ...(fromAbove ? rooms.flatMap((room) => marks.room(to, room)) : []),
      ...marks.trails(to, scene.steps),
      ...marks.microphones(to, microphones, scene.states, named),
      ...scene.sources.map((one) => marks.source(to, one, fromAbove)),
    );
    this.drawTruth(scene);
  }

  drawMap({ map, sources }) {
    this.canvas.hidden = !map;
    this.floor.classList.toggle("quiet", !sources.length);
    if (!map) return;
    const to = this.projection;
    const [across, upward] = [map.axes[0], map.axes[this.up]];
    if (map !== this.painted) paint(this.canvas, map[this.element.id], across.cells, upward.cells);
    this.painted = map;
    const [left, right] = edges(across).map(to.x);
    const [bottom, top] = edges(upward).map(to.y);
    put(this.canvas, left - to.left, top - to.top, right - left, bottom - top);
  }

  drawTruth({ truth, held, playground }) {
    const shown = this.truths.children;
    while (shown.length > truth.length) this.truths.lastChild.remove();
    while (shown.length < truth.length) this.truths.append(marks.truth());
    truth.forEach(({ position, sounding }, index) => {
      const mark = shown[index];
      const point = held?.source === index ? held.position : position;
      mark.dataset.source = index;
      mark.classList.toggle("muted", !sounding);
      mark.setAttribute("transform", marks.at(this.projection, point));
      mark.setAttribute("aria-label", `True source ${index + 1} at ${coordinates(point)}`);
      // The simulator's own clapper comes after the scene's sources, and cannot be moved.
      const movable = index < playground?.playing?.length;
      mark.setAttribute("role", movable ? "application" : "img");
      if (movable) mark.setAttribute("tabindex", 0);
      else mark.removeAttribute("tabindex");
    });
  }
}

/** The floor plans as one CSS shape, from the floor's top left corner. */
function floors(to, outlines) {
  const corner = ([x, y]) => `${to.x(x) - to.left} ${to.y(y) - to.top}`;
  return `path("${outlines.map((outline) => `M${outline.map(corner).join("L")}Z`).join("")}")`;
}

function put(element, left, top, width, height) {
  for (const [side, pixels] of Object.entries({ left, top, width, height })) {
    element.style[side] = `${pixels}px`;
  }
}
