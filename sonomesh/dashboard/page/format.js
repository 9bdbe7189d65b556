// Numbers with their units.

export const whole = (value) => Math.round(value).toLocaleString("en");
export const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
/** No probability is rounded up to a certainty. */
export const chance = (probability) => percent(Math.min(probability, 0.99));
export const coordinates = (point, digits = 2) =>
  `${point.map((value) => value.toFixed(digits)).join(", ")} m`;
export const distance = (m) => (m < 1 ? `${(100 * m).toFixed(1)} cm` : `${m.toFixed(2)} m`);

export function bytes(count) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(count, 1)) / 3), units.length - 1);
  return `${(count / 1000 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}
