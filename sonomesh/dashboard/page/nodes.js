// The table of nodes. Its rows outlast a frame, so that a switch keeps the focus.

import { find, html, write } from "./elements.js";
import { bytes, percent, whole } from "./format.js";

const SUMMED = ["packets", "lost", "recent_bytes_per_s"];
let shownAs = "";

export function showNodes({ status, playground }) {
  const { nodes } = status;
  const switched = Object.keys(playground?.switches ?? {});
  const shape = JSON.stringify([nodes.map((node) => node.name), switched]);
  if (shape !== shownAs) {
    shownAs = shape;
    find("tbody").replaceChildren(...nodes.map(({ name }) => row(name, switched.includes(name))));
    find("tfoot").replaceChildren(row("all", false));
  }
  nodes.forEach((node, index) => {
    const { cells } = find("tbody").rows[index];
    cells[1].className = `state ${node.state}`;
    fill(cells, node);
  });
  const sums = SUMMED.map((key) => [key, nodes.reduce((sum, node) => sum + node[key], 0)]);
  const up = nodes.filter((node) => ["live", "silent"].includes(node.state)).length;
  const all = { state: `${up} up`, total_bytes: status.total_bytes, ...Object.fromEntries(sums) };
  fill(find("tfoot").rows[0].cells, all);
}

function row(name, switched) {
  const toggle = html("input", { type: "checkbox", role: "switch", value: name, checked: "" });
  const heading = switched ? html("label", {}, toggle, name) : name;
  const cells = Array.from({ length: 5 }, () => html("td"));
  return html("tr", {}, html("th", { scope: "row", title: name }, heading), ...cells);
}

function fill(cells, { state, packets, lost, clock_error_us, recent_bytes_per_s, total_bytes }) {
  [
    state,
    percent(lost / (packets + lost || 1), 1),
    clock_error_us == null ? "–" : `${whole(clock_error_us)} µs`,
    whole(recent_bytes_per_s),
    bytes(total_bytes),
  ].forEach((text, index) => write(cells[index + 1], text));
}
