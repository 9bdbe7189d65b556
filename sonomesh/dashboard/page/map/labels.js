// Puts names beside their points, so that none covers another or leaves the view.

import { svg } from "../elements.js";

const HEIGHT = 14; // pixels
const TIERS = 4; // rows of names above and below a point; the further ones get a line to it
const MOST_COVER = 0.12; // of the view; denser names could belong to any point
const LONG_NAME = 12; // characters

const ruler = new OffscreenCanvas(1, 1).getContext("2d");
ruler.font = "11px system-ui, sans-serif";
const widthOf = (text) => ruler.measureText(text).width + 6;

export class Labels {
  #taken = [];

  constructor(to) {
    this.to = to;
  }

  /** Whether there is space to tell so many texts apart. */
  fit(texts) {
    const { left, right, top, bottom } = this.to;
    const area = texts.reduce((sum, text) => sum + HEIGHT * widthOf(text), 0);
    return area < MOST_COVER * (right - left) * (bottom - top);
  }

  avoid(point, radius) {
    const [x, y] = this.to.pixel(point);
    this.#taken.push({ x, y, width: 2 * radius, height: 2 * radius });
  }

  /** The elements of a label, `gap` pixels from its point. None if there is no space for it. */
  place(point, text, kind, { gap = 15 } = {}) {
    if (!this.to.shows(point)) return [];
    const { left, right, top, bottom } = this.to;
    const [x, y] = this.to.pixel(point);
    const width = widthOf(text);
    const within = Math.min(Math.max(x, left + width / 2), right - width / 2);
    const rows = (tier) => [1, -1].map((side) => [within, y + side * (gap + tier * HEIGHT), tier]);
    const beside = [1, -1].map((side) => [x + side * (gap / 2 + width / 2), y, 0]);
    const [near, ...further] = Array.from({ length: TIERS }, (_, tier) => rows(tier));
    const choices = [...near, ...beside, ...further.flat()];
    const isFree = ([midX, midY]) =>
      midX - width / 2 > left - 1 && midX + width / 2 < right + 1 &&
      midY - HEIGHT / 2 > top && midY + HEIGHT / 2 < bottom &&
      this.#taken.every(
        (box) =>
          2 * Math.abs(box.x - midX) > box.width + width - 1 ||
          2 * Math.abs(box.y - midY) > box.height + HEIGHT - 1,
      );
    const choice = choices.find(isFree);
    if (!choice) return [];
    const [midX, midY, tier] = choice;
    this.#taken.push({ x: midX, y: midY, width, height: HEIGHT });
    const label = svg("text", { class: `label ${kind}`, x: midX, y: midY }, text);
    const y2 = midY - (Math.sign(midY - y) * HEIGHT) / 2;
    return tier ? [svg("line", { class: "leader", x1: x, y1: y, x2: x, y2 }), label] : [label];
  }
}

/** A function that shortens long names by the words with which all of them begin. */
export function withoutCommonStart(names) {
  if (names.length < 2 || names.every((name) => name.length <= LONG_NAME)) return (name) => name;
  const starts = [...names[0].matchAll(/[-_. ]/g)].map(({ index }) => names[0].slice(0, index + 1));
  const common = starts.findLast((start) =>
    names.every((name) => name.startsWith(start) && name !== start),
  );
  return (name) => (common ? `…${name.slice(common.length)}` : name);
}
