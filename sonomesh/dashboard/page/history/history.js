// The History tab: what sounded when, and where.

import { find, html, write } from "../elements.js";
import { map } from "../map/map.js";
import { play } from "../player/player.js";
import { onFrame, scene } from "../scene.js";
import { ask, request } from "../server.js";
import { currentTab, onTab, tab } from "../tabs.js";
import { counted, description, EventList, keyOf, placeItems, timeOf } from "./list.js";
import { historyLayer } from "./marks.js";
import { PeriodPicker } from "./period.js";
import { Timeline } from "./timeline.js";

const LISTED = 100; // events, and as many more at each wish
const REFRESH_MS = 2000;
const REST = 20; // times as long as a refresh took, so that an open page costs the server little
const CELLS_ACROSS = 60; // of the site, when places are counted
const LEAST_CELL_M = 0.2;
const LEAD_S = 2; // before an event, when it is played: it was reported a little after its end

const shown = { places: [], events: [], chosen: null };
let [limit, period, loaded, turn, timer] = [LISTED, null, "", 0, null];

const picker = new PeriodPicker(() => {
  limit = LISTED;
  refresh();
});
const timeline = new Timeline((since, until) => picker.choose(since, until));
const list = new EventList((event) => {
  choose(shown.chosen && keyOf(shown.chosen) === keyOf(event) ? null : event);
  find("#plan").scrollIntoView({ block: "nearest", behavior: "smooth" });
});
const layer = map.addLayer(historyLayer(shown, choose));

const card = (attributes, ...children) => html("section", { class: "card", ...attributes }, ...children);
const heading = (...children) => html("div", { class: "heading" }, ...children);

function button(id, text, act) {
  const element = html("button", { id, type: "button" }, text);
  element.addEventListener("click", act);
  return element;
}

const { panel, below, legend } = tab("history");
below.append(
  card(
    {},
    heading(html("p", { id: "chosen", role: "status" }), button("play-event", "Play", playChosen)),
    timeline.element,
    picker.element,
    html("p", { id: "kept", class: "detail" }),
    html("p", { id: "history-problem", role: "alert" }),
  ),
);
panel.append(
  card({ id: "summary", hidden: "" }, html("h2", {}, "Summary"), html("ul")),
  card({ id: "places", hidden: "" }, html("h2", {}, "Most sound came from"), html("ol")),
  card(
    {},
    heading(html("h2", { id: "count" }, "Events"), button("export", "Export CSV", exportCsv)),
    list.element,
    button("more", "Show more", () => {
      limit += LISTED;
      refresh();
    }),
  ),
);
legend.append(
  html("li", { class: "key-place" }, "where sound came from: the larger, the longer"),
  html("li", { class: "key-past" }, "listed event"),
);
choose(null);

function choose(event) {
  shown.chosen = event;
  write(find("#chosen"), event ? description(event) : "Choose a bar, or drag over several.");
  find("#play-event").hidden = event?.at_s === undefined;
  list.mark(event);
  timeline.mark(event && timeOf(event));
  layer.redraw();
}

function playChosen() {
  const { at_s, start_s, end_s } = shown.chosen;
  play(at_s - (end_s - start_s) - LEAD_S);
}

const path = (name, parameters) => `api/${name}?${new URLSearchParams(parameters)}`;

async function exportCsv() {
  try {
    const file = await (await request(path("events.csv", period ?? {}))).blob();
    const link = html("a", { href: URL.createObjectURL(file), download: "events.csv" });
    link.click();
    URL.revokeObjectURL(link.href);
  } catch (error) {
    write(find("#history-problem"), error.message);
  }
}

/** Brings the tab up to date, and again and again while it shows. */
async function refresh() {
  clearTimeout(timer);
  if (currentTab() !== "history" || document.hidden || !scene.room) return;
  const [own, beganMs] = [++turn, performance.now()];
  try {
    if (document.body.dataset.link !== "lost") await load(() => own === turn);
  } catch (error) {
    if (own === turn) write(find("#history-problem"), error.message);
  }
  if (own !== turn) return;
  timer = setTimeout(refresh, Math.max(REFRESH_MS, REST * (performance.now() - beganMs)));
}

async function load(isLatest) {
  const state = await ask("api/history");
  const isDated = !state.recording || state.recording.is_dated;
  if (!isLatest()) return;
  showState(state);
  const { bins, ...wanted } = picker.resolve(state, isDated, timeline.mostBars);
  const key = JSON.stringify([wanted, bins, limit, state.first_s, state.last_id]);
  if (key === loaded) return;
  const [{ events }, counts] = await Promise.all([
    ask(path("events", { ...wanted, limit })),
    ask(path("history/timeline", { ...wanted, bins })),
  ]);
  if (!isLatest()) return;
  [period, loaded] = [wanted, ""];
  showEvents(events, counts, isDated);
  const width_m = Math.max(...[0, 1].map((axis) => scene.room.high[axis] - scene.room.low[axis]));
  const cell_m = Math.max(width_m / CELLS_ACROSS, LEAST_CELL_M);
  const places = await ask(path("history/places", { ...wanted, cell_m }));
  if (!isLatest()) return;
  loaded = key;
  shown.places = places;
  find("#places").hidden = !places.length;
  find("#places ol").replaceChildren(...placeItems(places));
  layer.redraw();
}

function showEvents(events, counts, isDated) {
  const total = counts.reduce((sum, count) => sum + count);
  write(find("#count"), total ? counted(total) : "No events in this period");
  find("#more").hidden = events.length >= total;
  shown.events = events;
  list.show(events);
  timeline.show(period, counts, isDated);
  const chosen_s = shown.chosen && timeOf(shown.chosen);
  choose(chosen_s >= period.since && chosen_s < period.until ? shown.chosen : null);
}

function showState({ keep_days, problem, recording }) {
  write(find("#history-problem"), problem ?? "");
  write(find("#kept"), recording ? "" : keeping(keep_days));
  const summary = recording?.summary ?? [];
  find("#summary").hidden = !summary.length;
  if (summary.length !== find("#summary ul").children.length) {
    find("#summary ul").replaceChildren(...summary.map((line) => html("li", {}, line)));
  }
}

function keeping(days) {
  if (!days) return "No events are kept, as keep_days is 0 in site.toml.";
  return `Events are kept for ${days} day${days === 1 ? "" : "s"}: keep_days in site.toml.`;
}

onTab(refresh);
document.addEventListener("visibilitychange", refresh);
onFrame(() => turn || refresh()); // the first brings the site
