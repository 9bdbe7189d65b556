// Metres to pixels and back, at one scale on both axes.

const TICK_STEPS_M = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000];

export class Projection {
  /**
   * x runs right and the axis `up` runs up; if `turned`, x runs down and `up` runs right.
   * `centre` is in metres along those two, and lands in the middle of `box`, which is in pixels.
   * `scale` is in pixels a metre.
   */
  constructor({ up, turned, centre, scale, box }) {
    Object.assign(this, { up, turned, centre, scale }, box);
    const [a, b, c, d] = turned ? [0, scale, scale, 0] : [scale, 0, 0, -scale];
    const middle = [(box.left + box.right) / 2, (box.top + box.bottom) / 2];
    this.matrix = new DOMMatrix([a, b, c, d, ...middle]).translate(-centre[0], -centre[1]);
    /** For the `transform` of a shape that is given in metres. */
    this.transform = this.matrix.toString();
  }

  /** Of `[x, y, z]`, or of a pair in this view's plane. */
  pixel = (point) => apply(this.matrix, point[0], point[this.up] ?? point[1]);

  /** The pair in this view's plane that lies at a pixel. */
  metres = ([x, y]) => apply(this.matrix.inverse(), x, y);

  /** For the `transform` of a mark that is given in pixels round a point. */
  at = (point) => `translate(${this.pixel(point)})`;

  shows(point) {
    const [x, y] = this.pixel(point);
    return x >= this.left && x <= this.right && y >= this.top && y <= this.bottom;
  }

  /** The least round length in metres that takes so many pixels. */
  roundLength = (pixels) =>
    TICK_STEPS_M.find((m) => m * this.scale >= pixels) ?? TICK_STEPS_M.at(-1);
}

function apply({ a, b, c, d, e, f }, x, y) {
  return [a * x + c * y + e, b * x + d * y + f];
}
