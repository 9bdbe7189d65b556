// Offers the positions at which the sound has found moved or unplaced microphones.

import { html, write } from "../elements.js";
import { coordinates, distance } from "../format.js";
import { map } from "../map/map.js";
import { form, hint, row, submit } from "./forms.js";
import { change, mayChange, onSite, site } from "./site.js";
import { chosenMark } from "./step.js";

const foundNodes = () =>
  (site.nodes ?? [])
    .filter(({ found }) => found)
    .map(({ name, found: { x, y, z, error_m } }) => ({ name, position: [x, y, z], error_m }));

/** All are accepted together, as either of two swapped nodes alone would land on the other. */
export function foundCard() {
  const [list, accept] = [html("p", { class: "progress" }), submit("Accept")];
  const positions = () => foundNodes().map(({ name, position }) => [name, position]);
  const move = () => change({ move: Object.fromEntries(positions()) });
  const how = hint(
    "These are in use already, and accepting writes them into the site file. A tape is more ",
    "exact: to give a measured position, move the microphone below.",
  );
  const card = html(
    "section",
    { class: "card", id: "found", hidden: "" },
    html("h2", {}, "Found by the sound"),
    form(move, list, how, row(accept)),
  );
  const draw = (to) =>
    foundNodes().flatMap(({ name, position }) => chosenMark(to, position, `${name}, found`));
  const layer = map.addLayer({ tab: "setup", draw });
  onSite(() => {
    const lines = foundNodes().map(
      ({ name, position, error_m }) =>
        `${name} is at ${coordinates(position)}, ± ${distance(error_m)}.`,
    );
    write(list, lines.join("\n"));
    card.hidden = !lines.length;
    accept.disabled = !mayChange();
    layer.redraw();
  });
  return card;
}
