// The simulated sources' true positions. In a playground, a pointer or the arrow keys move them.

import { svg, write } from "../elements.js";
import { coordinates } from "../format.js";
import { ARROWS } from "../map/gestures.js";
import { scene } from "../scene.js";

const CLEARANCE_M = 0.1; // from the walls
const KEY_STEP_M = 0.1;
const SHIFT_STEP_M = 0.5;

/** Letters, as the numbers belong to the sources that were found, in whichever order. */
export const letterOf = (source) =>
  (source < 26 ? String.fromCharCode(65 + source) : `${source + 1}`);

/** `positionOf(source)` tells where one is, and `move(source, position)` puts it elsewhere. */
export function talkerLayer(view, positionOf, move) {
  const marks = []; // these outlast a frame, to keep the focus
  const sourceOf = ({ target }) => marks.indexOf(target.closest(".truth[tabindex]"));

  function moveTo(source, [across, upward]) {
    const { low, high, rooms, outdoors } = scene.room;
    const inside = (m, axis) =>
      Math.min(Math.max(m, low[axis] + CLEARANCE_M), high[axis] - CLEARANCE_M);
    const position = positionOf(source).with(0, across).with(view.up, upward).map(inside);
    const isInside = outdoors || rooms.some(({ outline }) => encloses(outline, position));
    if (isInside) move(source, position);
  }

  function draw(to) {
    const { playground } = scene;
    // The simulator lists whoever claps for a calibration after the scene's own sources.
    const truth = playground ? scene.truth.slice(0, playground.playing?.length ?? 0) : scene.truth;
    while (marks.length < truth.length) marks.push(cross());
    return truth.map(({ sounding }, source) => {
      const mark = marks[source];
      const where = coordinates(positionOf(source));
      mark.classList.toggle("muted", !sounding);
      mark.setAttribute("transform", to.at(positionOf(source)));
      mark.setAttribute("aria-label", `Talker ${letterOf(source)} at ${where}`);
      mark.setAttribute("role", playground ? "application" : "img");
      if (playground) mark.setAttribute("tabindex", 0);
      else mark.removeAttribute("tabindex");
      write(mark.lastChild, truth.length > 1 ? letterOf(source) : "");
      return mark;
    });
  }

  function grab(_, event) {
    const source = sourceOf(event);
    if (source < 0) return null;
    marks[source].focus({ preventScroll: true });
    return { move: (metres) => moveTo(source, metres) };
  }

  view.picture.addEventListener("keydown", (event) => {
    const source = sourceOf(event);
    if (source < 0 || !(event.key in ARROWS)) return;
    event.preventDefault();
    const step = (event.shiftKey ? SHIFT_STEP_M : KEY_STEP_M) * view.to.scale;
    const pixel = view.to.pixel(positionOf(source));
    moveTo(source, view.to.metres(pixel.map((at, axis) => at + step * ARROWS[event.key][axis])));
  });

  return { tab: "live", draw, grab };
}

const cross = () =>
  svg(
    "g",
    { class: "truth" },
    svg("circle", { r: 22 }),
    svg("path", { d: "M-7 0H7M0 -7V7" }),
    svg("text", { class: "label", x: 22, y: -22 }),
  );

/** By the even-odd rule: from inside, a ray along x crosses an odd number of walls. */
function encloses(outline, [x, y]) {
  const crossed = outline.filter(([x1, y1], n) => {
    const [x2, y2] = outline.at(n - 1);
    return y1 > y !== y2 > y && x < x1 + ((y - y1) * (x2 - x1)) / (y2 - y1);
  });
  return crossed.length % 2 === 1;
}
