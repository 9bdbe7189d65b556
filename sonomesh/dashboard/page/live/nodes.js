// The table of nodes. Its rows outlast a frame, so that a switch keeps the focus.

import { find, html, setChildren, write } from "../elements.js";
import { bytes, percent, whole } from "../format.js";
import { conditionOf } from "../health.js";

const SUMMED = ["packets", "lost", "recent_bytes_per_s"];
const LONG_TABLE = 24; // rows; in a longer one, the nodes in trouble come first
let shownAs = "";
let rows = [];

export function showNodes({ status, playground }) {
  const { nodes } = status;
  find("#network").hidden = !nodes.length;
  const switched = Object.keys(playground?.switches ?? {});
  const shape = JSON.stringify([nodes.map((node) => node.name), switched]);
  if (shape !== shownAs) {
    shownAs = shape;
    rows = nodes.map(({ name }) => row(name, switched.includes(name)));
    find("#total").replaceChildren(row(`all ${nodes.length}`));
  }
  const conditions = nodes.map(({ name }) => conditionOf(name));
  nodes.forEach((node, index) => fill(rows[index], conditions[index], node));
  const first = rows.filter((_, index) => rows.length > LONG_TABLE && conditions[index].isTrouble);
  setChildren(find("#nodes"), [...new Set([...first, ...rows])]);
  const sums = SUMMED.map((key) => [key, nodes.reduce((sum, node) => sum + node[key], 0)]);
  const counts = [...Map.groupBy(conditions, ({ word }) => word)].sort();
  const word = counts.map(([each, { length }]) => `${length} ${each}`).join(", ");
  const all = { total_bytes: status.total_bytes, ...Object.fromEntries(sums) };
  fill(find("#total").rows[0], { kind: "", word }, all);
}

function row(name, switched = false) {
  const toggle = html("input", { type: "checkbox", role: "switch", value: name, checked: "" });
  const heading = switched ? html("label", {}, toggle, name) : name;
  const state = html("td", {}, html("span"), html("span", { class: "reason" }));
  const figures = Array.from({ length: 4 }, () => html("td"));
  return html("tr", {}, html("th", { scope: "row" }, heading), state, ...figures);
}

function fill({ cells }, { kind, word, reason = "" }, node) {
  const [state, why] = cells[1].children;
  state.className = kind && `state ${kind}`;
  write(state, word);
  write(why, reason);
  [
    percent(node.lost / (node.packets + node.lost || 1), 1),
    node.clock_error_us == null ? "–" : `${whole(node.clock_error_us)} µs`,
    whole(node.recent_bytes_per_s),
    bytes(node.total_bytes),
  ].forEach((text, index) => write(cells[index + 2], text));
}
