// The controls of a simulated site. They are on the page only while the server has a playground.

import { find, fromTemplate, html, write } from "../elements.js";
import { onForget, scene } from "../scene.js";
import { ask, pause } from "../server.js";
import { guardSlider } from "./sliders.js";
import { letterOf, talkerLayer } from "./talkers.js";

const SPACING_MS = 250; // between changes, as each costs the simulator a room response
const SETTLE_MS = 1500; // after the last one, until the frames can be trusted to show it

export class Playground {
  #waiting = new Map(); // the changes yet to be sent, by source
  #held = new Map(); // where sources were put, until the frames show them there
  #busy = false;
  #settledMs = 0;
  #run = null; // of the simulator, whose next may have another scene

  constructor(views) {
    const positionOf = (source) => this.#held.get(source) ?? scene.truth[source].position;
    const move = (source, position) => {
      if (document.body.dataset.link === "lost") return;
      this.#held.set(source, position);
      this.#redraw();
      this.#send({ position }, source);
    };
    this.layers = views.map((view) => view.addLayer(talkerLayer(view, positionOf, move)));
    find("#nodes").addEventListener("change", ({ target }) => {
      const waiting = this.#waiting.get(0)?.switches;
      this.#send({ switches: { ...waiting, [target.value]: target.checked } });
    });
    onForget(() => {
      this.#waiting.clear();
      this.#held.clear();
      this.#settledMs = 0;
      find("#playground")?.remove();
    });
  }

  /** Follow the server's settings, unless a change of ours is on its way. */
  show() {
    const settings = scene.playground;
    if (!settings) find("#playground")?.remove();
    else if (!find("#playground")) this.#build();
    else if (!this.#busy && performance.now() >= this.#settledMs) {
      this.#held.clear();
      if (settings.sounds && this.#run === scene.simulator_run) fill(settings);
      else this.#askAnew();
    }
    this.#redraw();
  }

  #redraw() {
    for (const layer of this.layers) layer.redraw();
  }

  #build() {
    find("#heard").after(fromTemplate("#controls"));
    const controls = find("#playground");
    for (const slider of controls.querySelectorAll("input")) guardSlider(slider);
    controls.addEventListener("input", ({ target }) => {
      this.#settledMs = Infinity;
      if (target.type === "range") label(target, target.value);
    });
    controls.addEventListener("change", ({ target }) => {
      if (target.type === "range") this.#send({ [target.name]: target.valueAsNumber });
      else this.#send({ sound: target.value }, Number(target.dataset.source));
    });
    // A slider that is let go where it began gives no change.
    for (const type of ["pointerup", "pointercancel"]) {
      controls.addEventListener(type, () => this.#settle());
    }
    this.#askAnew();
  }

  #askAnew() {
    this.#run = scene.simulator_run;
    this.#send({});
  }

  /** One request at a time. What comes meanwhile is merged into the same source's next. */
  async #send(parts, source = 0) {
    this.#waiting.set(source, { ...this.#waiting.get(source), ...parts, source });
    if (this.#busy) return;
    this.#busy = true;
    // This also visits the changes that are added meanwhile.
    for (const [key, change] of this.#waiting) {
      this.#waiting.delete(key);
      const objection = await ask("api/playground", change).then(
        (settings) => {
          scene.playground &&= settings; // newer than the last frame's
          if (!this.#waiting.size && find("#playground")) fill(settings);
          this.#redraw();
          return "";
        },
        (error) => error.message,
      );
      if (find("#objection")) write(find("#objection"), objection);
      await pause(SPACING_MS);
    }
    this.#busy = false;
    this.#settle();
  }

  #settle() {
    this.#settledMs = performance.now() + SETTLE_MS;
  }
}

function fill(settings) {
  const { playing, sounds, switches, rt60_range_s } = settings;
  if (find("#sounds").children.length !== playing.length) {
    const choosers = playing.map((_, source) => chooser(source, playing.length, sounds));
    find("#sounds").replaceChildren(...choosers);
  }
  find("#sounds").querySelectorAll("select").forEach((select, source) => {
    if (select.value !== (playing[source] ?? "")) select.value = playing[source] ?? "";
  });
  const rt60 = find("[name=rt60_s]");
  rt60.parentElement.hidden = !rt60_range_s;
  if (rt60_range_s) [rt60.min, rt60.max] = rt60_range_s;
  for (const slider of find("#playground").querySelectorAll("input")) {
    const value = settings[slider.name];
    slider.disabled = value == null;
    slider.value = value;
    label(slider, value ?? "∞");
  }
  for (const toggle of find("#nodes").querySelectorAll("input")) {
    toggle.checked = switches[toggle.value];
  }
}

const chooser = (source, count, sounds) =>
  html(
    "label",
    {},
    html("span", {}, count > 1 ? `Sound of ${letterOf(source)}` : "Sound"),
    html(
      "select",
      { "data-source": source },
      html("option", { value: "", hidden: "" }, "a file"),
      ...sounds.map((sound) => html("option", {}, sound)),
    ),
  );

function label(slider, value) {
  const shown = slider.parentElement.querySelector("b");
  write(shown, `${value} ${shown.dataset.unit}`);
}
