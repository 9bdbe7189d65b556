// One step of setting up. Only one is open at a time, and that one has the map's clicks.

import { html, svg, write } from "../elements.js";
import { map } from "../map/map.js";
import { onTab } from "../tabs.js";

export class Step {
  constructor(name, title) {
    this.outcome = html("span", { class: "detail" });
    this.body = html("fieldset");
    const summary = html("summary", {}, html("b", {}, title), this.outcome);
    const attributes = { id: `step-${name}`, class: "step", name: "step" };
    this.element = html("details", attributes, summary, this.body);
  }

  get isOpen() {
    return this.element.open;
  }

  open() {
    this.element.open = true;
  }

  /** `listener()` is called when it comes into view, and when it goes. */
  onToggle(listener) {
    this.element.addEventListener("toggle", listener);
    onTab(listener);
  }

  show({ outcome, isDone, isAllowed }) {
    write(this.outcome, outcome);
    this.element.classList.toggle("done", Boolean(isDone));
    this.body.disabled = !isAllowed;
  }

  /** As `map.addLayer`, for as long as the step is open and may be used. */
  addLayer({ draw, click, grab }) {
    const isActive = () => this.isOpen && !this.body.disabled;
    const layer = map.addLayer({
      tab: "setup",
      draw: (to) => (isActive() ? draw(to) : []),
      click: (metres) => isActive() && click(metres),
      grab: (...press) => (isActive() ? grab?.(...press) : null),
    });
    this.onToggle(layer.redraw);
    return layer;
  }
}

/** The marks of a position that is chosen, if one is. */
export function chosenMark(to, position, label) {
  if (!position) return [];
  const parts = [svg("circle", { r: 10 }), svg("text", { class: "label", y: -20 }, label)];
  return [svg("g", { class: "chosen", transform: to.at(position) }, ...parts)];
}
