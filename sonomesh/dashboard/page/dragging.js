// Moves a simulated source in a view, by pointer or by the arrow keys.

const CLEARANCE_M = 0.1; // from the walls
const KEY_STEP_M = 0.1;
const SHIFT_STEP_M = 0.5;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

/** By the even-odd rule: from inside, a ray along x crosses an odd number of walls. */
function encloses(outline, [x, y]) {
  const crossed = outline.filter(([x1, y1], n) => {
    const [x2, y2] = outline.at(n - 1);
    return y1 > y !== y2 > y && x < x1 + ((y - y1) * (x2 - x1)) / (y2 - y1);
  });
  return crossed.length % 2 === 1;
}

/** `positionOf(source)` tells where one is, and `move(source, position)` puts it elsewhere. */
export function allowDragging(view, positionOf, move) {
  const handleOf = (event) => event.target.closest(".truth[tabindex]");

  function moveTo(handle, x, y) {
    const { low, high } = view.projection;
    const source = Number(handle.dataset.source);
    const inside = (m, axis) =>
      Math.min(Math.max(m, low[axis] + CLEARANCE_M), high[axis] - CLEARANCE_M);
    const position = view.projection.pointAt(x, y, positionOf(source)).map(inside);
    if (view.outlines.some((outline) => encloses(outline, position))) move(source, position);
  }

  const on = (type, act) =>
    view.element.addEventListener(
      type,
      (event) => handleOf(event) && act(event, handleOf(event)),
      { passive: false },
    );

  on("touchstart", (event) => event.preventDefault()); // or the page would scroll instead
  on("pointerdown", (event, handle) => {
    handle.setPointerCapture(event.pointerId);
    handle.focus({ preventScroll: true });
  });
  on("pointermove", (event, handle) => {
    if (!handle.hasPointerCapture(event.pointerId)) return;
    const { left, top } = view.picture.getBoundingClientRect();
    moveTo(handle, event.clientX - left, event.clientY - top);
  });
  on("keydown", (event, handle) => {
    if (!(event.key in ARROWS)) return;
    event.preventDefault();
    const [right, up] = ARROWS[event.key];
    const step = (event.shiftKey ? SHIFT_STEP_M : KEY_STEP_M) * view.projection.scale;
    const [x, y] = view.projection.pixel(positionOf(Number(handle.dataset.source)));
    moveTo(handle, x + right * step, y - up * step);
  });
}
