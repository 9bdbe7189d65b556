// Pointers, the wheel and keys on a view. A layer may take a press; the rest zooms and pans.

export const ZOOM_STEP = 1.5;
export const ARROWS = {
  ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1],
};
const ZOOM_KEYS = { "+": ZOOM_STEP, "=": ZOOM_STEP, "-": 1 / ZOOM_STEP, 0: 0 };
const PAN_STEP = 60; // pixels
const CLICK_SLACK = 5; // pixels that a click may slip
const WHEEL_DOUBLING = 250; // pixels of scrolling that double the scale

/** Hands presses to the layers. If `zooms`, any other drag pans, and two fingers pinch. */
export function followPointers(view, zooms) {
  const pointers = new Map(); // the latest pixel of each that is down
  let press = null; // the first pointer's: where it began, and the layer's `drag` if one took it
  const on = (type, act) => view.element.addEventListener(type, act, { passive: false });

  on("pointerdown", (event) => {
    if (!view.to || event.button) return;
    const pixel = view.pixelOf(event);
    if (pointers.size && press.drag) return;
    pointers.set(event.pointerId, pixel);
    view.element.setPointerCapture(event.pointerId);
    if (pointers.size > 1) return void (press.moved = true);
    press = { event, pixel, moved: false };
    for (const layer of view.shownLayers) press.drag ||= layer.grab?.(view.to.metres(pixel), event);
  });
  on("touchstart", (event) => {
    if (pointers.size && press.drag) event.preventDefault(); // or the page would scroll instead
  });
  on("pointermove", (event) => {
    if (!pointers.has(event.pointerId)) return;
    const pixel = view.pixelOf(event);
    press.moved ||= apart(pixel, press.pixel) > CLICK_SLACK;
    if (!press.moved) return;
    const before = [...pointers.values()];
    pointers.set(event.pointerId, pixel);
    const after = [...pointers.values()];
    if (press.drag) return press.drag.move?.(view.to.metres(pixel));
    const factor = after.length > 1 ? apart(...after) / apart(...before) || 1 : 1;
    if (zooms) view.move(factor, mean(before), mean(after));
  });
  for (const type of ["pointerup", "pointercancel"]) {
    on(type, (event) => {
      const pixel = pointers.get(event.pointerId);
      if (!pointers.delete(event.pointerId)) return;
      const metres = view.to.metres(pixel);
      if (press.drag) press.drag.drop?.(metres);
      else if (type === "pointerup" && !press.moved) {
        for (const layer of view.shownLayers) layer.click?.(metres, press.event);
      }
    });
  }
}

export function followWheelAndKeys(view) {
  const onWheel = (event) => {
    // The page scrolls on where there is nothing to zoom out of, or if it is scrolling already.
    if (!event.cancelable || (view.zoom === 1 && event.deltaY >= 0 && !event.ctrlKey)) return;
    event.preventDefault();
    view.move(2 ** (-event.deltaY / WHEEL_DOUBLING), view.pixelOf(event));
  };
  view.element.addEventListener("wheel", onWheel, { passive: false });
  view.element.addEventListener("keydown", (event) => {
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in ZOOM_KEYS) view.move(ZOOM_KEYS[event.key]);
    else if (event.key in ARROWS && view.zoom > 1) {
      view.move(1, ARROWS[event.key].map((share) => share * PAN_STEP), [0, 0]);
    } else return;
    event.preventDefault();
  });
}

const apart = ([x1, y1], [x2, y2]) => Math.hypot(x2 - x1, y2 - y1);
const mean = (pixels) =>
  [0, 1].map((axis) => pixels.reduce((sum, pixel) => sum + pixel[axis], 0) / pixels.length);
