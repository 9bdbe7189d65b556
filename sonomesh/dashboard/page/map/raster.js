// A grid of values on the map: a pixel for each cell, which the browser stretches.

import { html, svg } from "../elements.js";

const GAMMA = 0.75; // lifts the faint parts
const STOPS = [[11, 7, 32], [81, 18, 124], [183, 55, 121], [252, 137, 97], [252, 253, 191]];

/** `[red, green, blue, alpha]` for a share from 0 to 1, from the floor's colour to pale yellow. */
export function heat(share) {
  const along = share ** GAMMA * (STOPS.length - 1);
  const stop = Math.min(Math.floor(along), STOPS.length - 2);
  const mixed = STOPS[stop].map((from, n) => from + (STOPS[stop + 1][n] - from) * (along - stop));
  return [...mixed, 255];
}

export class Raster {
  canvas = html("canvas");
  element = svg("foreignObject", { class: "raster" }, this.canvas);

  /** `colours` has `[red, green, blue, alpha]` for each cell, with the top row first. */
  paint(colours, width, height) {
    const image = new ImageData(width, height);
    colours.forEach((colour, n) => image.data.set(colour, 4 * n));
    Object.assign(this.canvas, { width, height });
    this.canvas.getContext("2d").putImageData(image, 0, 0);
  }

  /** Gives its element, stretched between these outer corners in metres. */
  place(to, [west, south], [east, north]) {
    const [width, height] = [east - west, north - south].map((m) => m * to.scale);
    // Multiplied here, as SVG's single precision is too coarse for a map grid's coordinates.
    const transform = to.matrix.translate(west, north).scale(1 / to.scale, -1 / to.scale);
    const attributes = { width, height, transform };
    for (const [name, value] of Object.entries(attributes)) this.element.setAttribute(name, value);
    return this.element;
  }
}
