// Draws the site itself in a view: floor, walls, microphones and their names.

import { svg } from "../elements.js";
import { conditionOf } from "../health.js";
import { onFrame, scene } from "../scene.js";
import { axes, compass, grid, scaleBar } from "./axes.js";
import { Labels, withoutCommonStart } from "./labels.js";

const MOST_NAMES = 40; // in view; with more, only the microphones in trouble are named
const MARK_RADIUS = 7; // pixels

/** Keeps the view on the frames' site. Gives a function that shows another in its place. */
export function showSite(view) {
  let [other, drawn] = [null, {}];
  const site = () => other ?? scene.room;

  view.addLayer({ level: "ground", draw: (to) => ground(view, to, site()) });
  const marks = view.addLayer({ level: "site", draw: (to) => siteMarks(to, site()) });

  function update() {
    if (!site()) return;
    const conditions = site().microphones.map(({ name }) => conditionOf(name).kind);
    const wanted = { site: JSON.stringify(site()), conditions: conditions.join() };
    if (wanted.site !== drawn.site) view.fit(site());
    else if (wanted.conditions !== drawn.conditions) marks.redraw();
    drawn = wanted;
  }

  onFrame(update);
  return (room) => {
    other = room;
    update();
  };
}

function outlines(to, { low, high, rooms, outdoors }) {
  if (outdoors) return [];
  if (to.up === 1) return rooms.map(({ outline }) => outline);
  return [[[low[0], low[2]], [high[0], low[2]], [high[0], high[2]], [low[0], high[2]]]];
}

function ground(view, to, site) {
  const everywhere = `M${to.left} ${to.top}H${to.right}V${to.bottom}H${to.left}Z`;
  const shapes = outlines(to, site).map((outline) => `M${outline.map(to.pixel).join("L")}Z`);
  const floor = shapes.join("") || everywhere;
  view.walls.setAttribute("d", floor);
  view.axes.replaceChildren(...axes(to));
  return [
    svg("path", { class: "outside", d: everywhere }),
    svg("path", { class: "floor", d: floor }),
  ];
}

function siteMarks(to, site) {
  const shown = site.microphones.filter(({ position }) => to.shows(position));
  const edge = site.has_walls === false ? "search-limit" : "walls";
  const walls = outlines(to, site).map((outline) =>
    svg("polygon", { class: edge, points: outline.map(to.pixel).join(" ") }),
  );
  const areMany = shown.length > MOST_NAMES;
  const microphones = shown.map((one) => microphone(to, one, areMany ? 0.6 : 1));
  const marks = [...grid(to), ...walls, svg("g", { class: areMany ? "many" : "" }, ...microphones)];
  if (to.up !== 1) return marks;
  const bearings = site.outdoors ? [scaleBar(to), compass(to)] : [];
  return [...marks, ...names(to, site, shown), ...bearings];
}

function microphone(to, { name, position }, size) {
  const { kind, word } = conditionOf(name);
  const transform = `${to.at(position)} scale(${size})`;
  return svg(
    "g",
    { class: `microphone ${kind}`, transform, "data-name": name },
    svg("title", {}, `${name}: ${word}`),
    svg("path", { d: "M0 -7L6.5 5H-6.5Z" }),
  );
}

function names(to, site, shown) {
  const labels = new Labels(to);
  const short = withoutCommonStart(site.microphones.map(({ name }) => name));
  const allFit = shown.length <= MOST_NAMES && labels.fit(shown.map(({ name }) => short(name)));
  const isTroubled = ({ name }) => conditionOf(name).isTrouble;
  const named = allFit ? shown : shown.filter(isTroubled).slice(0, MOST_NAMES);
  for (const { position } of named) labels.avoid(position, MARK_RADIUS);
  return [
    ...site.rooms
      .filter(({ name }) => name)
      .flatMap(({ name, middle }) => labels.place(middle, name, "room", { gap: 0 })),
    ...named.flatMap(({ name, position }) =>
      labels.place(position, short(name), `name ${conditionOf(name).kind}`),
    ),
  ];
}
