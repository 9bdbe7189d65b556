// The last step: a calibration or a survey, with its progress.

import { html, write } from "../elements.js";
import { ask } from "../server.js";
import { button, form, hint, PositionFields, row, submit } from "./forms.js";
import { mayChange, site } from "./site.js";
import { chosenMark, Step } from "./step.js";

const HANDS_M = 1.2;

const start = (task) => ask("api/setup/task", task);

export class ClockStep extends Step {
  constructor() {
    super("clocks", "Synchronise");
    this.layer = this.addLayer({
      draw: (to) => chosenMark(to, this.position.onFloor, "clap here"),
      click: (metres) => this.choices.hidden || this.position.pick(metres),
    });
    this.position = new PositionFields(this.layer.redraw);
    this.position.fill([null, null, HANDS_M]);
    this.survey = html("button", {}, "Survey");
    const calibrate = () => start({ claps_at: this.#claps() });
    this.choices = html(
      "div",
      {},
      form(
        calibrate,
        hint("Choose a point near the middle that you can measure to 3 cm, and clap there."),
        this.position.element,
        row(submit("Calibrate")),
      ),
      form(
        () => start({ survey: true }),
        hint(
          "Or, if the microphones' positions are guesses, walk round and clap. A survey measures ",
          "five or more from the sound and moves them all, and keeps a copy of the site file.",
        ),
        row(this.survey),
      ),
      hint("Talking at five or more positions also synchronises them, with no button."),
    );
    this.outdoors = hint("Outdoors there are no claps: each node's machine follows GPS or PTP.");
    this.lines = html("p", { class: "progress", role: "status" });
    this.stop = form(() => start({}), row(html("button", {}, "Stop")));
    this.body.append(this.lines, this.stop, this.choices, this.outdoors);
  }

  update() {
    const { task, obstacle, outdoors, has_token } = site;
    const isRunning = task?.state === "running";
    write(this.lines, task?.lines.join("\n") ?? "");
    this.lines.dataset.state = task?.state ?? "";
    this.stop.hidden = !isRunning;
    this.choices.hidden = isRunning || outdoors;
    this.outdoors.hidden = !outdoors;
    this.survey.disabled = !mayChange();
    const outcome = isRunning ? `${task.kind} running` : obstacle ? "" : "synchronised";
    this.show({ outcome, isDone: !obstacle && !isRunning, isAllowed: has_token });
  }

  #claps() {
    if (!this.position.onFloor) throw new Error("Click the map, or type where you will clap.");
    return this.position.read();
  }
}
