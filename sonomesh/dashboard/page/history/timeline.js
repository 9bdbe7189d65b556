// A bar for the events of each stretch of time. A click chooses one bar, and a drag several.

import { gridLine, html, svg, tick } from "../elements.js";
import { whole } from "../format.js";
import * as times from "./times.js";

const HEIGHT = 64; // pixels, as are the next four
const LEAST_HEIGHT = 3; // so that a single event shows beside thousands
const BAR_WIDTH = 9;
const TICK_SPACING = 80;
const LABEL_ROOM = 28;
const MOST_BARS = 200;

export class Timeline {
  #shown = null;
  #marked_s = null;
  #pressed = null;

  /** `choose(since_s, until_s)` is called with the stretch that the user chose. */
  constructor(choose) {
    this.picture = svg("svg", { height: HEIGHT + 20, role: "img", "aria-label": "Events over time" });
    this.brush = svg("rect", { class: "brush", height: HEIGHT });
    this.element = html("div", { id: "timeline" }, this.picture);
    const on = (type, listener) => this.picture.addEventListener(type, listener);
    on("pointerdown", (event) => {
      if (!this.#shown || event.button) return;
      this.#pressed = this.#barAt(event);
      this.picture.setPointerCapture(event.pointerId);
    });
    on("pointermove", (event) => this.#shown && this.#highlight(this.#stretch(event)));
    on("pointerup", (event) => {
      if (this.#pressed !== null) choose(...this.#stretch(event));
      this.#release();
    });
    on("pointercancel", () => this.#release());
    on("pointerleave", () => this.#release());
    addEventListener("resize", () => this.#draw());
  }

  get mostBars() {
    return Math.min(Math.max(Math.floor(this.element.clientWidth / BAR_WIDTH), 1), MOST_BARS);
  }

  show({ since, until }, counts, isDated) {
    this.#shown = { since, until, counts, isDated, step_s: (until - since) / counts.length };
    this.#draw();
  }

  /** Points at a time, or with `null` at none. */
  mark(time_s) {
    this.#marked_s = time_s;
    this.#draw();
  }

  #x(time_s) {
    const { since, until } = this.#shown;
    return (this.element.clientWidth * (time_s - since)) / (until - since);
  }

  #barAt({ clientX }) {
    const { left, width } = this.element.getBoundingClientRect();
    const bars = this.#shown.counts.length;
    return Math.min(Math.max(Math.floor((bars * (clientX - left)) / width), 0), bars - 1);
  }

  #stretch(event) {
    const bars = [this.#barAt(event), this.#pressed ?? this.#barAt(event)];
    const { since, step_s } = this.#shown;
    return [Math.min(...bars), Math.max(...bars) + 1].map((bar) => since + bar * step_s);
  }

  #highlight([since, until]) {
    this.brush.setAttribute("x", this.#x(since));
    this.brush.setAttribute("width", this.#x(until) - this.#x(since));
  }

  #release() {
    this.#pressed = null;
    this.brush.setAttribute("width", 0);
  }

  #draw() {
    if (!this.#shown || !this.element.clientWidth) return;
    const { since, until } = this.#shown;
    const parts = [...this.#ticks(), ...this.#bars(), this.brush];
    if (this.#marked_s !== null && this.#marked_s >= since && this.#marked_s < until) {
      const x = this.#x(this.#marked_s);
      parts.push(svg("line", { class: "marked", x1: x, x2: x, y1: -4, y2: HEIGHT + 4 }));
    }
    this.picture.replaceChildren(gridLine(0, HEIGHT, this.#x(until), HEIGHT), ...parts);
  }

  #bars() {
    const { since, counts, step_s } = this.#shown;
    const most = Math.max(...counts);
    const width = Math.max(this.#x(since + step_s) - 1, 1);
    return counts.flatMap((count, bar) => {
      const height = Math.max((HEIGHT * count) / most, LEAST_HEIGHT);
      const box = { x: this.#x(since + bar * step_s), y: HEIGHT - height, width, height };
      return count ? svg("rect", { class: "bar", ...box }, svg("title", {}, whole(count))) : [];
    });
  }

  #ticks() {
    const { since, until, isDated } = this.#shown;
    const width = this.element.clientWidth;
    const step_s = times.roundStep(Math.max(((until - since) * TICK_SPACING) / width, 1));
    const first_s = times.roundDown(since, step_s, isDated);
    const ticks = [];
    for (let time_s = first_s; time_s < until; time_s += step_s) {
      const x = this.#x(time_s);
      if (x < LABEL_ROOM || x > width - LABEL_ROOM) continue;
      const text = isDated ? label(time_s, step_s) : times.elapsed(time_s);
      ticks.push(gridLine(x, 0, x, HEIGHT), tick(x, HEIGHT + 12, text));
    }
    return ticks;
  }
}

function label(time_s, step_s) {
  // The hour keeps a tick on its day when the clocks change.
  if (step_s >= times.DAY_S) return times.day(time_s + times.HOUR_S);
  if (times.roundDown(time_s, times.DAY_S, true) === time_s) return times.day(time_s);
  return (step_s < times.MINUTE_S ? times.clock : times.shortClock)(time_s);
}
