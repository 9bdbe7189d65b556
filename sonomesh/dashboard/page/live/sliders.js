// A browser moves a slider to wherever a finger lands, even if that finger goes on to scroll.

/** Undoes that, and keeps the change from the slider's listeners. */
export function guardSlider(slider) {
  let before = null; // the value when the finger landed
  let scrolls = false;
  slider.addEventListener("pointerdown", () => ([before, scrolls] = [slider.value, false]));
  slider.addEventListener("keydown", () => (scrolls = false));
  slider.addEventListener("pointercancel", () => {
    slider.value = before;
    slider.dispatchEvent(new Event("input", { bubbles: true }));
    scrolls = true;
  });
  for (const type of ["input", "change"]) {
    slider.addEventListener(type, (event) => {
      if (!scrolls) return;
      slider.value = before;
      event.stopImmediatePropagation();
      scrolls = type === "input";
    });
  }
}
