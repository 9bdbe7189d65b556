// The third step: each node's line, and its level once it runs.

import { html, setChildren, write } from "../elements.js";
import { conditionOf } from "../health.js";
import { ask } from "../server.js";
import { button, field, form, hint, keptByName, refusals, row, textInput } from "./forms.js";
import { change, isUp, mayChange, site } from "./site.js";
import { Step } from "./step.js";

const QUIETEST_DB = -90; // of the meter, against full scale: below a cheap microphone's own noise
const ONLY_LOCAL =
  "Only nodes on this machine can join. For others, give its address on their network, and " +
  "restart “sonomesh fusion”.";

export class NodeStep extends Step {
  #rowsOf = keptByName((name) => this.#row(name));
  #host = null;

  constructor() {
    super("nodes", "Start the nodes");
    this.host = textInput({ required: "" });
    this.reach = hint();
    this.device = textInput({ placeholder: "default" });
    this.deviceField = row(field("Sound input, as “sonomesh devices” lists it", this.device));
    this.list = html("ul", { class: "items" });
    this.secret = html("div", { class: "secret" }); // the one line that shows, in its node's row
    const saveHost = () => change({ host: this.host.value.trim() });
    this.address = row(field("This machine's address", this.host), html("button", {}, "Save"));
    const how = hint("Run each line on that node's machine. Then speak: its level should rise.");
    this.body.append(form(saveHost, this.address, this.reach), this.deviceField, how, this.list);
    this.onToggle(() => this.#hideLine());
    this.device.addEventListener("input", () => this.#hideLine());
  }

  update() {
    const { nodes, host, port, is_local, is_simulated } = site;
    if (host !== this.#host) {
      this.#host = this.host.value = host;
      this.#hideLine();
    }
    const ports = `The nodes must reach its TCP ports ${port} and ${port + 1}.`;
    write(this.reach, is_local ? ONLY_LOCAL : ports);
    this.reach.classList.toggle("waiting", is_local);
    this.deviceField.hidden = is_simulated;
    this.address.lastChild.disabled = !mayChange();
    const rows = this.#rowsOf(nodes.map(({ name }) => name));
    nodes.forEach((node, n) => showLevel(rows[n], node));
    setChildren(this.list, rows);
    const up = nodes.filter(isUp).length;
    const outcome = nodes.length ? `${up} of ${nodes.length} running` : "";
    this.show({ outcome, isDone: up && up === nodes.length, isAllowed: site.has_token });
  }

  #hideLine() {
    this.secret.replaceChildren();
    this.secret.remove();
  }

  async #showLine(name, item) {
    const { line, note } = await ask("api/setup/line", { name, device: this.device.value || null });
    const code = html("code", {}, line);
    // Browsers keep the clipboard from a page that came unencrypted from another machine.
    const copy = navigator.clipboard
      ? button("Copy", () => navigator.clipboard.writeText(line))
      : button("Select", () => getSelection().selectAllChildren(code));
    const warning = hint(`This line is the node's secret: show it to nobody else. ${note ?? ""}`);
    this.secret.replaceChildren(code, warning, row(copy, button("Hide", () => this.#hideLine())));
    item.append(this.secret);
  }

  #row(name) {
    const { line, attempt } = refusals();
    const show = attempt(() => this.#showLine(name, item));
    const item = html(
      "li",
      {},
      html("b", {}, name),
      html("span"),
      html("meter", { min: QUIETEST_DB, max: 0, "aria-label": `Level of ${name}` }),
      button("Show its line", show, { "aria-label": `Show the line of ${name}` }),
      line,
    );
    return item;
  }
}

function showLevel(item, { name, level_db }) {
  const [, state, meter] = item.children;
  const { kind, word, reason } = conditionOf(name);
  const isFaulty = kind === "faulty";
  const hasLevel = level_db !== null && !isFaulty;
  write(state, hasLevel ? `${level_db} dB` : word);
  state.className = `state ${hasLevel ? "live" : kind}`;
  state.title = reason ?? "";
  meter.value = level_db ?? QUIETEST_DB;
}
