// The row of tabs. Each has a panel beside the map, and a space below it.

import { find, html } from "./elements.js";

// The last becomes "Set up" in a run that offers that.
const LABELS = { live: "Live", history: "History", setup: "Plan" };
const STEPS = { ArrowLeft: -1, ArrowRight: 1 };

const tabs = new Map();
const listeners = [];

/** The name of the tab that shows. The link's fragment holds it, so Back and reload work. */
export const currentTab = () =>
  tabs.has(location.hash.slice(1)) ? location.hash.slice(1) : "live";

/** `listener(name)` is called whenever another tab shows. */
export const onTab = (listener) => listeners.push(listener);

export function showTab(name) {
  if (name !== currentTab()) history.pushState(null, "", `#${name}`);
  update();
}

/**
 * A tab's `panel`, the space `below` the map and its part of the `legend`, all to append to.
 * The tab appears when it is first asked for. Its controls are disabled while the server is lost.
 */
export function tab(name) {
  if (!tabs.has(name)) add(name);
  return tabs.get(name);
}

function add(name) {
  const [id, panelId] = [`tab-${name}`, `panel-${name}`];
  const button = html("button", { id, role: "tab", "aria-controls": panelId }, LABELS[name]);
  const panel = html("fieldset", { id: panelId, role: "tabpanel", "aria-labelledby": id });
  const below = html("fieldset", { class: "below", role: "none" });
  const legend = html("ul");
  tabs.set(name, { button, panel, below, legend });
  const names = () => Object.keys(LABELS).filter((each) => tabs.has(each));
  button.addEventListener("click", () => showTab(name));
  button.addEventListener("keydown", ({ key }) => {
    if (!(key in STEPS)) return;
    const next = names().at((names().indexOf(name) + STEPS[key]) % tabs.size);
    showTab(next);
    tabs.get(next).button.focus();
  });
  find("nav").replaceChildren(...names().map((each) => tabs.get(each).button));
  find("main").append(panel, below);
  find(".legend").append(legend);
  queueMicrotask(update); // once the feature has added its listeners
}

let announced;

function update() {
  const current = currentTab();
  for (const [name, { button, ...parts }] of tabs) {
    button.setAttribute("aria-selected", name === current);
    button.tabIndex = name === current ? 0 : -1;
    for (const part of Object.values(parts)) part.hidden = name !== current;
  }
  if (current === announced) return;
  announced = document.body.dataset.tab = current;
  for (const listener of listeners) listener(current);
}

addEventListener("popstate", update);
