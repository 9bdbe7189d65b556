// Times as people read them. A time is in Unix seconds, or in a recording with no date
// in seconds from its start. Dates are in the browser's time zone.

export const [MINUTE_S, HOUR_S, DAY_S] = [60, 3600, 86_400];

const STEPS_S = [
  ...[0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30],
  ...[1, 2, 5, 10, 15, 30].map((count) => count * MINUTE_S),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR_S),
];

const formatter = (options) => {
  const format = new Intl.DateTimeFormat([], options);
  return (time_s) => format.format(1000 * time_s);
};

export const dateAndTime = formatter({ dateStyle: "medium", timeStyle: "medium" });
export const day = formatter({ month: "short", day: "numeric" });
export const clock = formatter({ timeStyle: "medium" });
export const shortClock = formatter({ timeStyle: "short" });

/** As on a player: 0:07, or 1:02:07.5 with one digit. */
export function elapsed(time_s, digits = 0) {
  const rounded_s = Math.floor(Math.max(time_s, 0) * 10 ** digits + 1e-6) / 10 ** digits;
  const [hours, minutes] = [Math.floor(rounded_s / HOUR_S), Math.floor(rounded_s / MINUTE_S) % 60];
  const seconds = (rounded_s % MINUTE_S).toFixed(digits).padStart(digits ? 3 + digits : 2, "0");
  return `${hours ? `${hours}:${String(minutes).padStart(2, "0")}` : minutes}:${seconds}`;
}

export function duration(length_s) {
  if (length_s < MINUTE_S) return `${length_s.toFixed(length_s < 1 ? 2 : 1)} s`;
  if (length_s < HOUR_S) return `${(length_s / MINUTE_S).toFixed(1)} min`;
  return `${(length_s / HOUR_S).toFixed(1)} h`;
}

/** The shortest round length of time that is at least so long. */
export const roundStep = (least_s) =>
  STEPS_S.find((step_s) => step_s >= least_s) ?? DAY_S * Math.ceil(least_s / DAY_S);

/** How far the local clock is ahead of UTC then. */
export const zoneOffset = (time_s) => -MINUTE_S * new Date(1000 * time_s).getTimezoneOffset();

/** The last round time up to this one. */
export function roundDown(time_s, step_s, isDated) {
  const offset_s = isDated ? zoneOffset(time_s) : 0;
  return Math.floor((time_s + offset_s) / step_s) * step_s - offset_s;
}
