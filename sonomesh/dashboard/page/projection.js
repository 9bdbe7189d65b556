// Metres to pixels and back, at one scale on both axes. x runs right, and the axis `up` runs up.

const MARGIN = { left: 36, right: 6, top: 6, bottom: 34 }; // pixels, for the axes
const TICK_STEPS_M = [0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000];
const LEAST_TICK_GAP = 36; // pixels

export class Projection {
  constructor({ low, high }, up, width, tallest) {
    Object.assign(this, { low, high, up });
    const [wide, tall] = [high[0] - low[0], high[up] - low[up]];
    const room = Math.max(width - MARGIN.left - MARGIN.right, 1);
    this.scale = Math.min(room / wide, tallest / tall);
    this.left = MARGIN.left + (room - wide * this.scale) / 2;
    this.right = this.left + wide * this.scale;
    this.top = MARGIN.top;
    this.bottom = this.top + tall * this.scale;
    this.height = this.bottom + MARGIN.bottom;
  }

  x = (metres) => this.left + (metres - this.low[0]) * this.scale;
  y = (metres) => this.bottom - (metres - this.low[this.up]) * this.scale;
  pixel = (point) => [this.x(point[0]), this.y(point[this.up])];

  /** `point`, moved within this view's plane to lie at a pixel. */
  pointAt(x, y, point) {
    return point
      .with(0, this.low[0] + (x - this.left) / this.scale)
      .with(this.up, this.low[this.up] + (this.bottom - y) / this.scale);
  }

  ticks(axis) {
    const step = TICK_STEPS_M.find((m) => m * this.scale >= LEAST_TICK_GAP) ?? 2000;
    const first = Math.ceil(this.low[axis] / step);
    const length = Math.floor(this.high[axis] / step + 1e-9) - first + 1;
    return Array.from({ length }, (_, n) => Number(((first + n) * step).toFixed(1)));
  }
}
