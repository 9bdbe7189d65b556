// The parts that the steps' forms are made of.

import { html, write } from "../elements.js";

export const row = (...children) => html("div", { class: "row" }, ...children);
export const hint = (...children) => html("p", { class: "detail" }, ...children);
export const field = (label, input) => html("label", {}, html("span", {}, label), input);
export const submit = (text) => html("button", { class: "primary" }, text);

export const numberInput = (attributes = {}) =>
  html("input", { type: "number", step: "any", ...attributes });

export const textInput = (attributes = {}) =>
  html("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });

/** Null if the field is empty. */
export const numberIn = (input) => (input.value === "" ? null : input.valueAsNumber);

export function button(text, act, attributes = {}) {
  const element = html("button", { type: "button", ...attributes }, text);
  element.addEventListener("click", act);
  return element;
}

/** A line for refusals. `attempt(act)` is a handler that runs `act`, and shows what it throws. */
export function refusals() {
  const line = html("p", { class: "refusal", role: "alert" });
  const attempt = (act) => async (event) => {
    event?.preventDefault();
    write(line, "");
    try {
      await act();
    } catch (error) {
      write(line, error.message);
      line.scrollIntoView({ block: "nearest" });
    }
  };
  return { line, attempt };
}

export function form(act, ...children) {
  const { line, attempt } = refusals();
  const element = html("form", {}, ...children, line);
  element.addEventListener("submit", attempt(act));
  return element;
}

/** Fields for x, y and z, whose `onChange` follows the keys and the map alike. */
export class PositionFields {
  constructor(onChange) {
    this.inputs = [numberInput(), numberInput(), numberInput()];
    this.element = row(...this.inputs.map((input, axis) => field(`${"xyz"[axis]} (m)`, input)));
    this.element.addEventListener("input", onChange);
    this.onChange = onChange;
  }

  /** `[x, y]`, or null until both are there. */
  get onFloor() {
    const pair = this.inputs.slice(0, 2).map(numberIn);
    return pair.includes(null) ? null : pair;
  }

  /** Null if all three are empty. Throws if only some are. */
  read() {
    const values = this.inputs.map(numberIn);
    if (values.every((value) => value === null)) return null;
    if (values.includes(null)) throw new Error("Give x, y and z, the height above the floor.");
    return values;
  }

  /** Sets as many as are given. */
  fill(values) {
    values.forEach((value, axis) => (this.inputs[axis].value = value ?? ""));
    this.onChange();
  }

  /** From the map, to the centimetre. */
  pick = (metres) => this.fill(metres.map((m) => Number(m.toFixed(2))));
}

/** Gives an element for each name: the same one each time, made by `make(name)` the first. */
export function keptByName(make) {
  let kept = new Map();
  return (names) => {
    kept = new Map(names.map((name) => [name, kept.get(name) ?? make(name)]));
    return [...kept.values()];
  };
}
