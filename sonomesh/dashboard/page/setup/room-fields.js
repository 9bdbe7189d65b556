// One room's fields: its sides, or else its corners.

import { html } from "../elements.js";
import { button, field, hint, numberIn, numberInput, row, textInput } from "./forms.js";

const NUMBER = String.raw`-?\d+(?:\.\d+)?`;
const CORNER = new RegExp(`^(${NUMBER}),(${NUMBER})$`);

const box = (x, y) => [[0, 0], [x, 0], [x, y], [0, y]];

export class RoomFields {
  /** `onDraw(this)` is called when the map's clicks should come here. */
  constructor({ name, outline, ceiling_m }, { onDraw, onRemove }) {
    this.name = textInput({ value: name ?? "" });
    this.sides = [numberInput({ min: 0 }), numberInput({ min: 0 })];
    this.corners = textInput({ placeholder: "0,0 8,0 8,3 4,3 4,6 0,6" });
    this.ceiling = numberInput({ min: 0, value: ceiling_m ?? "" });
    this.naming = row(field("Room's name", this.name), button("Remove room", () => onRemove(this)));
    this.sideFields = [field("Along x (m)", this.sides[0]), field("Along y (m)", this.sides[1])];
    const draw = (corners) => {
      this.setOutline(corners);
      onDraw(this);
    };
    this.drawButton = button("Draw it", () => draw([]));
    const undo = button("Undo", () => draw(this.outline.slice(0, -1)));
    this.drawing = html(
      "div",
      {},
      hint("Click each corner on the map, in order along the walls. Correct the numbers here."),
      row(field("Corners, as x,y (m)", this.corners), undo),
    );
    const sizes = row(...this.sideFields, field("Ceiling (m)", this.ceiling), this.drawButton);
    this.element = html("div", { class: "room-fields" }, this.naming, sizes, this.drawing);
    this.corners.addEventListener("focus", () => onDraw(this));
    this.drawing.hidden = true;
    if (!outline) return;
    const isBox = outline.length === 4 && `${outline}` === `${box(...outline[2])}`;
    if (isBox) this.sides.forEach((input, axis) => (input.value = outline[2][axis]));
    else this.setOutline(outline);
  }

  get isDrawn() {
    return !this.drawing.hidden;
  }

  /** As far as it is given yet. */
  get outline() {
    const sides = this.sides.map(numberIn);
    if (!this.isDrawn) return sides.includes(null) ? [] : box(...sides);
    return this.#typedCorners.filter(Boolean).map((match) => match.slice(1).map(Number));
  }

  setOutline(corners) {
    this.corners.value = corners.join(" ");
    this.drawing.hidden = false;
    for (const element of [...this.sideFields, this.drawButton]) element.hidden = true;
  }

  /** As the site file has it; null if nothing is given. */
  read() {
    const [outline, ceiling_m] = [this.outline, numberIn(this.ceiling)];
    if (this.isDrawn && this.#typedCorners.includes(null)) {
      throw new Error("Give each corner as x,y with decimal points, like 0,0 4.5,0 4.5,3.");
    }
    if (!outline.length && ceiling_m === null) return null;
    if (!outline.length) throw new Error("Give both of the room's sides, or draw its corners.");
    if (ceiling_m === null) throw new Error("Give the height of the ceiling.");
    return this.isDrawn ? { outline, ceiling_m } : [...outline[2], ceiling_m];
  }

  get #typedCorners() {
    const words = this.corners.value.replace(/\s*,\s*/g, ",").split(/[\s;]+/);
    return words.filter(Boolean).map((word) => CORNER.exec(word));
  }
}
