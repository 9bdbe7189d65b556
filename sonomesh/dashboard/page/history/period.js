// The controls that choose the period: the latest hour, day or week, everything, or any stretch.

import { html } from "../elements.js";
import { DAY_S, HOUR_S, MINUTE_S, roundDown, roundStep, zoneOffset } from "./times.js";

const LENGTHS_S = { Hour: HOUR_S, Day: DAY_S, Week: 7 * DAY_S, All: Infinity };
const SHORTEST_S = 1;

export class PeriodPicker {
  #length_s = DAY_S;
  #stretch = null;
  #isDated = true;

  constructor(onChange) {
    this.onChange = onChange;
    this.buttons = Object.entries(LENGTHS_S).map(([name, length_s]) => {
      const button = html("button", { type: "button", value: length_s }, name);
      button.addEventListener("click", () => {
        [this.#length_s, this.#stretch] = [length_s, null];
        onChange();
      });
      return button;
    });
    this.fields = ["since", "until"].map((name) => html("input", { name, type: "datetime-local" }));
    for (const field of this.fields) {
      field.addEventListener("change", () => {
        const [since, until] = this.fields.map((each) => this.#read(each));
        if (since < until) this.choose(since, until);
      });
    }
    this.element = html(
      "div",
      { id: "period" },
      html("div", { role: "group", "aria-label": "The latest" }, ...this.buttons),
      html("label", {}, "From", this.fields[0]),
      html("label", {}, "to", this.fields[1]),
    );
  }

  choose(since, until) {
    this.#stretch = { since, until: Math.max(until, since + SHORTEST_S) };
    this.onChange();
  }

  /** The period for this answer of `api/history`, and into how many bars it divides. */
  resolve({ now_s, first_s, last_s, recording }, isDated, mostBars) {
    this.#isDated = isDated;
    const length_s = recording ? Infinity : this.#length_s;
    let { since, until } = this.#stretch ?? latest(length_s, now_s, first_s, last_s);
    const step_s = roundStep((until - since) / mostBars);
    if (!this.#stretch) {
      since = roundDown(since, step_s, isDated);
      until = since + step_s * (Math.floor((until - since) / step_s) + 1);
    }
    for (const button of this.buttons) {
      button.hidden = Boolean(recording) && Number(button.value) < Infinity;
      button.setAttribute("aria-pressed", !this.#stretch && Number(button.value) === length_s);
    }
    [since, until].forEach((time_s, index) => this.#write(this.fields[index], time_s));
    return { since, until, bins: Math.max(Math.round((until - since) / step_s), 1) };
  }

  #read(field) {
    return this.#isDated ? new Date(field.value).getTime() / 1000 : field.valueAsNumber;
  }

  #write(field, time_s) {
    if (field === document.activeElement) return;
    field.type = this.#isDated ? "datetime-local" : "number";
    field.step = this.#isDated ? 1 : "any";
    field.title = this.#isDated ? "" : "Seconds from the start";
    const local_s = Math.floor(time_s + zoneOffset(time_s));
    field.valueAsNumber = this.#isDated ? 1000 * local_s : Number(time_s.toFixed(1));
  }
}

/** It starts no earlier than the first event, so that a young history fills the timeline. */
function latest(length_s, now_s, first_s, last_s) {
  if (now_s === undefined) return { since: first_s ?? 0, until: (last_s ?? 0) + SHORTEST_S };
  const until = length_s < Infinity ? now_s : Math.max(now_s, last_s);
  const since = Math.max(until - length_s, first_s ?? until);
  return { since: Math.min(since, until - MINUTE_S), until };
}
