// Paints the SBL map: a pixel for each cell, which the browser stretches.

const GAMMA = 0.75; // lifts the faint parts, where the echoes show
const STOPS = [[11, 7, 32], [81, 18, 124], [183, 55, 121], [252, 137, 97], [252, 253, 191]];

const COLOURS = Array.from({ length: 256 }, (_, level) => {
  const along = (level / 255) ** GAMMA * (STOPS.length - 1);
  const stop = Math.min(Math.floor(along), STOPS.length - 2);
  const mixed = STOPS[stop].map((from, n) => from + (STOPS[stop + 1][n] - from) * (along - stop));
  return [...mixed, 255];
});

/** `pixels` is base64, a byte for each cell, with the top row first. */
export function paint(canvas, pixels, width, height) {
  const image = new ImageData(width, height);
  const levels = Uint8Array.from(atob(pixels), (letter) => letter.charCodeAt(0));
  const least = levels.reduce((a, b) => Math.min(a, b), 254);
  levels.forEach((level, n) => {
    image.data.set(COLOURS[Math.round((255 * (level - least)) / (255 - least))], 4 * n);
  });
  Object.assign(canvas, { width, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
}

/** From the first cell's outer edge to the last one's, in metres. */
export function edges({ first, last, cells }) {
  const half = cells > 1 ? (last - first) / (cells - 1) / 2 : 0.1;
  return [first - half, last + half];
}
