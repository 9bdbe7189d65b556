// The map that all tabs share. A feature adds to it with `map.addLayer`.

import { find } from "../elements.js";
import { followPointers, followWheelAndKeys, ZOOM_STEP } from "./gestures.js";
import { showSite } from "./site.js";
import { View } from "./view.js";

const LEAST_HEIGHT = 280; // pixels
const SHARE_OF_WINDOW = 0.6;
const FACTORS = { in: ZOOM_STEP, out: 1 / ZOOM_STEP, fit: 0 };

// A phone's window grows as its address bar slides away, but this height stays.
const heights = () => [
  LEAST_HEIGHT,
  Math.max(SHARE_OF_WINDOW * document.documentElement.clientHeight, LEAST_HEIGHT),
];

export const map = new View(find("#plan"), 1, heights);

/** `showInstead(room)` draws another site, in the form of a frame's `room`; `null` ends that. */
export const showInstead = showSite(map);

followPointers(map, true);
followWheelAndKeys(map);
for (const button of find("#zoom").children) {
  button.addEventListener("click", () => map.move(FACTORS[button.name]));
}
