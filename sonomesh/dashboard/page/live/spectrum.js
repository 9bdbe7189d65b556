// The recovered spectrum, in decibels below its peak against a logarithmic frequency.

import { curve, gridLine, tick } from "../elements.js";

const RANGE_DB = 30;
const TICKS_DB = [0, -10, -20, -30];
const TICKS_HZ = [50, 100, 200, 500, 1000, 2000, 5000, 10_000, 20_000];

export function drawSpectrum(picture, spectrum) {
  const { width, height } = picture.getBoundingClientRect();
  if (!width) return; // another tab shows
  const [left, right, top, bottom] = [46, width - 6, 6, height - 22];
  const { hz, db } = spectrum ?? { hz: [190, 8000] };
  const x = (f) => left + ((right - left) * Math.log(f / hz[0])) / Math.log(hz.at(-1) / hz[0]);
  const y = (level) => top + (bottom - top) * Math.min(-level / RANGE_DB, 1);
  picture.replaceChildren(
    ...TICKS_DB.flatMap((level) => [
      gridLine(left, y(level), right, y(level)),
      tick(left - 7, y(level), `${level} dB`.replace("-", "−"), "up"),
    ]),
    ...TICKS_HZ.filter((f) => f >= hz[0] && f <= hz.at(-1)).flatMap((f) => [
      gridLine(x(f), top, x(f), bottom),
      tick(x(f), bottom + 14, f < 1000 ? `${f} Hz` : `${f / 1000} kHz`),
    ]),
    ...(db
      ? curve(hz.map((f, n) => [x(f), y(db[n])]), bottom)
      : [tick((left + right) / 2, y(-15), "Nothing heard")]),
  );
}
