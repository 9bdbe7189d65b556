// Makes elements. A string among the children is always text, never markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const find = (selector) => document.querySelector(selector);

export const fromTemplate = (selector) => find(selector).content.cloneNode(true);

/** Leaves alone the children that stay, so that they keep the focus and the pointer. */
export function setChildren(parent, children) {
  const kept = new Set(children);
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  children.forEach((child, index) => {
    const there = parent.children[index] ?? null;
    if (there !== child) parent.insertBefore(child, there);
  });
}

/** Leaves the same text alone, so that a screen reader does not say it again. */
export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** A line through `[x, y]` points, and the area between it and `bottom`. */
export function curve(points, bottom) {
  const outline = [[points[0][0], bottom], ...points, [points.at(-1)[0], bottom]];
  return [
    svg("polygon", { class: "area", points: outline.join(" ") }),
    svg("polyline", { class: "curve", points: points.join(" ") }),
  ];
}

export const gridLine = (x1, y1, x2, y2) => svg("line", { class: "grid", x1, y1, x2, y2 });
export const tick = (x, y, text, side = "") => svg("text", { class: `tick ${side}`, x, y }, text);
