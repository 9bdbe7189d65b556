// The controls of a simulated site. They are on the page only while the server has a playground.

import { allowDragging } from "./dragging.js";
import { find, html, write } from "./elements.js";
import { change, pause } from "./server.js";

const SPACING_MS = 250; // between changes, as each costs the simulator a room response
const SETTLE_MS = 1500; // after the last one, until the frames can be trusted to show it

export class Playground {
  constructor(scene, views) {
    Object.assign(this, { scene, source: 0, waiting: null, busy: false, settledMs: 0 });
    const positionOf = (source) =>
      scene.held?.source === source ? scene.held.position : scene.truth[source].position;
    const move = (source, position) => {
      scene.held = { source, position };
      for (const view of views) view.drawTruth(scene);
      this.send({ position });
    };
    for (const view of views) {
      allowDragging(view, positionOf, move);
      view.truths.addEventListener("focusin", ({ target }) => {
        this.source = Number(target.dataset.source);
      });
    }
    find("tbody").addEventListener("change", ({ target }) => {
      this.send({ switches: { ...this.waiting?.switches, [target.value]: target.checked } });
    });
  }

  /** Follow the server's settings, unless a change of ours is on its way. */
  show() {
    const settings = this.scene.playground;
    if (!settings) return find("#playground")?.remove();
    if (!find("#playground")) this.build();
    if (this.busy || performance.now() < this.settledMs) return;
    this.scene.held = null;
    if (settings.sounds) this.fill(settings);
    else this.send({}); // the server has yet to hear from the simulator
  }

  build() {
    find("#above").after(find("#controls").content.cloneNode(true));
    find("#playground").addEventListener("input", ({ target }) => {
      this.settledMs = Infinity;
      if (target.type === "range") label(target, target.value);
    });
    find("#playground").addEventListener("change", ({ target }) => {
      this.send({ [target.name]: target.type === "range" ? target.valueAsNumber : target.value });
    });
    // A slider that is let go where it began gives no change.
    find("#playground").addEventListener("pointerup", () => this.settle());
    this.send({});
  }

  fill(settings) {
    const select = find("#playground select");
    if (!select.options.length) {
      select.append(html("option", { value: "", hidden: "" }, "a file"));
      select.append(...settings.sounds.map((sound) => html("option", {}, sound)));
    }
    const playing = settings.playing[this.source] ?? "";
    if (select.value !== playing) select.value = playing;
    for (const slider of document.querySelectorAll("#playground input")) {
      const value = settings[slider.name];
      slider.disabled = value == null;
      slider.value = value;
      label(slider, value ?? "∞");
    }
    for (const toggle of document.querySelectorAll("tbody input")) {
      toggle.checked = settings.switches[toggle.value];
    }
  }

  /** One request at a time. What comes meanwhile is merged into the next. */
  async send(parts) {
    this.waiting = { ...this.waiting, ...parts, source: this.source };
    if (this.busy) return;
    this.busy = true;
    while (this.waiting) {
      const next = this.waiting;
      this.waiting = null;
      const objection = await change(next).then(
        (settings) => {
          if (!this.waiting && find("#playground")) this.fill(settings);
          return "";
        },
        (error) => error.message,
      );
      if (find("#objection")) write(find("#objection"), objection);
      await pause(SPACING_MS);
    }
    this.busy = false;
    this.settle();
  }

  settle() {
    this.settledMs = performance.now() + SETTLE_MS;
  }
}

function label(slider, value) {
  const shown = slider.parentElement.querySelector("b");
  write(shown, `${value} ${shown.dataset.unit}`);
}
