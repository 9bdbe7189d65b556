// A view of the site, made of layers: from above where `up` is 1 (y), from the side where it is 2.

import { setChildren, svg } from "../elements.js";
import { currentTab, onTab } from "../tabs.js";
import { Projection } from "./projection.js";

const AXIS = { width: 34, height: 20, digit: 7 }; // pixels, for the axes' numbers
const PADDING = 22; // pixels round the site, for the names
const LONG = 2.5; // a room that is so many times longer than wide is turned upright on a phone
const NARROW = 440; // pixels
const CLOSEST_M = 1; // across the view, when zoomed in all the way
const LEVELS = ["ground", "floor", "site", "marks"];

export class View {
  #bounds = null;
  #centre = null;

  /** `heights()` gives its least and greatest height in pixels. */
  constructor(element, up, heights) {
    Object.assign(this, { element, up, heights, layers: [], zoom: 1, to: null });
    this.levels = Object.fromEntries(LEVELS.map((level) => [level, svg("g")]));
    this.window = svg("rect");
    this.walls = svg("path");
    this.axes = svg("g");
    const [windowId, wallsId] = [`${element.id}-window`, `${element.id}-walls`];
    this.levels.floor.setAttribute("clip-path", `url(#${wallsId})`);
    this.picture = svg(
      "svg",
      {},
      svg("clipPath", { id: windowId }, this.window),
      svg("clipPath", { id: wallsId }, this.walls),
      svg("g", { "clip-path": `url(#${windowId})` }, ...Object.values(this.levels)),
      this.axes,
    );
    element.append(this.picture);
    addEventListener("resize", () => this.redraw());
    onTab(() => this.redraw());
  }

  /**
   * Adds a layer, and gives it back with a method `redraw()`. All but `draw` may be left out.
   *
   * - `draw(to)` gives SVG elements, placed by the `Projection` `to`. It is called again on a
   *   zoom, a pan and a new site. An element that it gives again keeps the focus.
   * - `tab` names the only tab on which it shows.
   * - `level` is "floor", which is cut off at the walls and lies under the microphones, or "marks".
   * - `click(metres, event)` takes a click or a tap at `[x, y]`.
   * - `grab(metres, event)` may take a press, by giving `{ move(metres), drop(metres) }`.
   *   Otherwise a drag pans the map.
   */
  addLayer(layer) {
    const group = svg("g");
    this.levels[layer.level ?? "marks"].append(group);
    layer.redraw = () => setChildren(group, this.to && shows(layer) ? layer.draw(this.to) : []);
    this.layers.unshift(layer);
    return layer;
  }

  /** Those of this tab, the last added first. */
  get shownLayers() {
    return this.layers.filter(shows);
  }

  /** Shows the box from `low` to `high`. Other bounds than before end a zoom. */
  fit({ low, high, outdoors }) {
    const bounds = { low, high, outdoors };
    if (JSON.stringify(bounds) !== JSON.stringify(this.#bounds)) this.zoom = 1;
    this.#bounds = bounds;
    this.redraw();
  }

  /** Zooms by `factor`, and puts what was at the pixel `from` at the pixel `target`. */
  move(factor, from = this.#middle, target = from) {
    if (!this.to) return;
    const held = this.to.metres(from);
    const closest = (this.zoom * (this.to.right - this.to.left)) / this.to.scale / CLOSEST_M;
    this.zoom = Math.max(Math.min(this.zoom * factor, closest), 1);
    const moved = this.#project();
    const there = moved.metres(target);
    this.#centre = moved.centre.map((m, axis) => m + held[axis] - there[axis]);
    this.redraw();
  }

  /** Where a pointer's event is, in the view's pixels. */
  pixelOf({ clientX, clientY }) {
    const { left, top } = this.picture.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }

  redraw() {
    if (!this.#bounds || !this.element.clientWidth) return;
    const { left, right, top, bottom } = (this.to = this.#project());
    this.picture.setAttribute("height", bottom + AXIS.height);
    const window = { x: left, y: top, width: right - left, height: bottom - top, rx: 6 };
    for (const [name, value] of Object.entries(window)) this.window.setAttribute(name, value);
    this.element.classList.toggle("zoomed", this.zoom > 1);
    for (const layer of this.layers) layer.redraw();
    this.element.dispatchEvent(new Event("redraw"));
  }

  get #middle() {
    return this.to && [(this.to.left + this.to.right) / 2, (this.to.top + this.to.bottom) / 2];
  }

  #project() {
    const { up, zoom } = this;
    const { low, high, outdoors } = this.#bounds;
    const spans = [0, up].map((axis) => Math.max(high[axis] - low[axis], CLOSEST_M));
    const [least, most] = this.heights();
    const digits = Math.max(...[low, high].map((corner) => corner[up].toFixed().length));
    const left = Math.max(AXIS.width, AXIS.digit * (digits + 1));
    const right = this.element.clientWidth;
    const padding = up === 1 ? PADDING : PADDING / 2;
    const turned = up === 1 && !outdoors && right < NARROW && spans[0] > LONG * spans[1];
    const [wide, tall] = turned ? spans.toReversed() : spans;
    const whole = Math.min((right - left - 2 * padding) / wide, (most - 2 * padding) / tall);
    const bottom = Math.round(Math.max(tall * whole + 2 * padding, least));
    const centre = [0, up].map((axis, n) => {
      const middle = (low[axis] + high[axis]) / 2;
      const reach = (spans[n] / 2) * (1 - 1 / zoom ** 2); // so the site never leaves the view
      return Math.min(Math.max(this.#centre?.[n] ?? middle, middle - reach), middle + reach);
    });
    const box = { left, right, top: 0, bottom };
    return new Projection({ up, turned, centre, scale: whole * zoom, box });
  }
}

const shows = (layer) => !layer.tab || layer.tab === currentTab();
