// The second step: adding, moving and removing microphones.

import { html, setChildren, write } from "../elements.js";
import { coordinates } from "../format.js";
import {
  button, field, form, hint, keptByName, PositionFields, refusals, row, submit, textInput,
} from "./forms.js";
import { change, mayChange, site } from "./site.js";
import { chosenMark, Step } from "./step.js";

const positionOf = (name) => site.nodes.find((node) => node.name === name).position;

export class MicrophoneStep extends Step {
  #moved = null; // the name in the form, unless that is for a new microphone
  #added = null; // the latest new name, which the site may not show yet
  #rowsOf = keptByName((name) => this.#row(name));

  constructor() {
    super("microphones", "Microphones");
    this.layer = this.addLayer({
      draw: (to) => chosenMark(to, this.position.onFloor, this.#name),
      click: (metres) => this.position.pick(metres),
      grab: (_, event) => this.#grab(event.target.closest(".microphone")?.dataset.name),
    });
    this.name = textInput();
    this.position = new PositionFields(this.layer.redraw);
    this.save = submit("Add");
    this.cancel = button("Cancel", () => this.#edit(null), { hidden: "" });
    this.list = html("ul", { class: "items" });
    this.advice = html("p");
    this.refusals = refusals();
    const how = hint(
      "Click the map, then correct the position by tape, to about 2 cm. Spread them round the ",
      "talkers, some high and some low. For a survey, four rough positions do, and the rest may ",
      "stay empty.",
    );
    const fields = [row(field("Name", this.name)), this.position.element];
    const editor = form(() => this.#save(), ...fields, row(this.save, this.cancel));
    this.body.append(how, editor, this.advice, this.list, this.refusals.line);
  }

  update() {
    const { nodes, advice, nodes_needed } = site;
    const names = nodes.map(({ name }) => name);
    if (this.#moved && !names.includes(this.#moved)) this.#edit(null);
    if (names.includes(this.#added)) this.#added = null;
    this.#suggestName();
    const rows = this.#rowsOf(names);
    nodes.forEach(({ position }, n) => {
      write(rows[n].children[1], position ? coordinates(position) : "no position yet");
    });
    setChildren(this.list, rows);
    write(this.advice, advice.join(" "));
    const placed = nodes.filter(({ position }) => position).length;
    const outcome = `${placed}${placed < nodes.length ? ` of ${nodes.length}` : ""} placed`;
    this.show({ outcome, isDone: placed >= nodes_needed, isAllowed: mayChange() });
  }

  get #name() {
    return this.#moved ?? (this.name.value.trim() || this.name.placeholder);
  }

  #suggestName() {
    const taken = new Set([this.#added, ...site.nodes.map(({ name }) => name.toLowerCase())]);
    let number = 1;
    while (taken.has(`mic${number}`)) number += 1;
    this.name.placeholder = `mic${number}`;
  }

  async #save() {
    const [name, position] = [this.#name, this.position.read()];
    if (this.#moved && !position) throw new Error("Give its position: x, y and z.");
    await change({ [this.#moved ? "move" : "add"]: { [name]: position } });
    this.#added = this.#moved ? null : name;
    this.#suggestName();
    this.#edit(null);
  }

  #edit(name) {
    this.#moved = name;
    Object.assign(this.name, { value: name ?? "", readOnly: Boolean(name) });
    this.position.fill((name && positionOf(name)) ?? [null, null, null]);
    write(this.save, name ? "Save the position" : "Add");
    this.cancel.hidden = !name;
  }

  /** A drag only fills the form, so that a slip of the hand loses no measurement. */
  #grab(name) {
    if (!name) return null;
    this.#edit(name);
    return { move: this.position.pick };
  }

  #row(name) {
    const move = () => {
      this.#edit(name);
      this.position.inputs[0].focus();
    };
    const remove = this.refusals.attempt(async () => {
      if (confirm(`Remove ${name}? Its line will stop working.`)) await change({ revoke: [name] });
    });
    return html(
      "li",
      {},
      html("b", {}, name),
      html("span", { class: "detail" }),
      button("Move", move, { "aria-label": `Move ${name}` }),
      button("Remove", remove, { "aria-label": `Remove ${name}` }),
    );
  }
}
