// The Set up tab: it says what to do next, and holds the steps.

import { html, write } from "../elements.js";
import { onFrame, scene } from "../scene.js";
import { showTab, tab } from "../tabs.js";
import { ClockStep } from "./clocks.js";
import { button, row } from "./forms.js";
import { foundCard } from "./found.js";
import { MicrophoneStep } from "./microphones.js";
import { NodeStep } from "./nodes.js";
import { RoomStep } from "./room.js";
import { isUp, keepFresh, onSite, site, whenOffered } from "./site.js";

const MOST_NAMED = 3;
const NO_TOKEN =
  "To change the site, open the link that “sonomesh fusion” shows in its terminal, or the one " +
  `that “sonomesh link --setup --http ${location.host}” prints. It holds the token.`;
const NOT_OFFERED = "This run has no site to set up.";

whenOffered(() => {
  const steps = {
    room: new RoomStep(() => site.nodes.length || steps.microphones.open()),
    microphones: new MicrophoneStep(),
    nodes: new NodeStep(),
    clocks: new ClockStep(),
  };
  const next = html("p", { id: "next", role: "status" });
  const locked = html("p", { id: "locked", class: "waiting" });
  const go = button("", () => {
    const { step } = nextStep();
    if (step) steps[step].open();
    else showTab("live");
  });
  const lead = html("section", { class: "card" }, html("h2", {}, "Next"), next, locked, row(go));
  const list = html("section", { class: "card steps" });
  list.append(...Object.values(steps).map(({ element }) => element));
  const { panel, button: label } = tab("setup");
  write(label, "Set up");
  const found = foundCard();

  onSite(() => {
    const { step, text } = nextStep();
    for (const each of Object.values(steps)) each.update();
    if (!lead.isConnected) {
      panel.prepend(lead, found, list);
      steps[step]?.open();
    }
    write(next, text);
    write(locked, site.has_token ? (site.unwritable ?? "") : NO_TOKEN);
    write(go, step ? "Go there" : "See the positions");
    go.parentElement.hidden = Boolean(steps[step]?.isOpen);
  });
  onFrame(() => {
    list.hidden = !scene.setup; // the next run at this address may be a demo
    if (list.hidden) write(next, NOT_OFFERED);
  });
  if (!scene.room.microphones.length && !location.hash) showTab("setup");
  keepFresh();
});

/** The first thing that stands between the site and a position. */
function nextStep() {
  const { rooms, outdoors, nodes, nodes_needed, obstacle, task } = site;
  const down = nodes.filter((node) => !isUp(node));
  const placed = nodes.filter(({ position }) => position).length;
  const next = (step, text) => ({ step, text });
  if (task?.state === "running") return next("clocks", `Follow the ${task.kind} below.`);
  if (!obstacle) return next(null, "The site gives positions. Speak, and watch the Live tab.");
  if (!rooms.length && !outdoors && !nodes.length) return next("room", "Type or draw the room.");
  if (nodes.length < nodes_needed) {
    return next("microphones", `Add microphones: at least ${nodes_needed}, and better two more.`);
  }
  if (down.length > MOST_NAMED) return next("nodes", `Start ${down.length} nodes.`);
  if (down.length) return next("nodes", `Start ${down.map(({ name }) => name).join(", ")}.`);
  if (placed < nodes_needed) return next("clocks", "Survey the microphones, or place them.");
  return next("clocks", outdoors ? obstacle : "Synchronise the nodes' clocks, by a few claps.");
}
