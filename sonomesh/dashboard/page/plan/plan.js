// "Where to put them", on the Set up tab. It asks the server for a plan while it is switched on.

import { html } from "../elements.js";
import { chance, coordinates, distance, percent } from "../format.js";
import { onFrame, scene } from "../scene.js";
import { ask } from "../server.js";
import { currentTab, onTab, tab } from "../tabs.js";
import { colour, RANGES, showPlan } from "./layer.js";

const FORMATS = { hit_rate: percent, error_m: distance };

const isOn = html("input", { type: "checkbox", role: "switch" });
const nodes = html("input", { type: "number", min: 1, inputmode: "numeric" });
const ceiling = html("input", { type: "checkbox", checked: "" });
const shown = html(
  "select",
  {},
  html("option", { value: "hit_rate" }, "chance of a hit"),
  html("option", { value: "error_m" }, "typical error"),
);
const key = html("p", { class: "colour-key" });
const verdict = html("div", { role: "status" });
const proposals = html("ul", { "aria-label": "Proposed positions" });
const body = html(
  "div",
  { hidden: "" },
  html("label", {}, "Microphones in all ", nodes),
  html("label", {}, ceiling, " Some may go on the ceiling"),
  html("label", {}, "The map shows the ", shown),
  key,
  verdict,
  proposals,
);
const card = html(
  "section",
  { class: "card", id: "planner" },
  html("h2", {}, "Where to put them"),
  html("label", {}, isOn, "Predict how well the floor is covered"),
  body,
);

let [asked, plan] = [null, null];

async function update() {
  card.hidden = !scene.room?.has_walls;
  if (!card.hidden && !card.isConnected) tab("setup").panel.append(card); // no tab with nothing in it
  body.hidden = !isOn.checked;
  if (currentTab() !== "setup") return;
  const query = new URLSearchParams({ ceiling: ceiling.checked });
  if (nodes.value) query.set("nodes", nodes.value);
  const wanted = isOn.checked && !card.hidden ? JSON.stringify([`${query}`, scene.room]) : null;
  if (wanted === asked) return;
  asked = wanted;
  show(null, "Working it out…");
  if (!wanted) return;
  const [answer, fault] = await ask(`api/plan?${query}`).then(
    (answer) => [answer],
    (error) => [null, error.message],
  );
  if (wanted === asked) show(answer, fault);
}

function show(answer, instead) {
  plan = answer;
  const sentences = plan ? sentencesOf(plan) : [instead];
  verdict.replaceChildren(...sentences.map((sentence) => html("p", {}, sentence)));
  const proposed = plan?.microphones.filter((each) => each.proposed) ?? [];
  proposals.replaceChildren(...proposed.map((each) => html("li", {}, `${each.id}: ${at(each)}`)));
  if (plan) nodes.placeholder = plan.microphones.length;
  draw();
}

function draw() {
  showPlan(plan, shown.value);
  const [worst, best] = RANGES[shown.value].map((value) => FORMATS[shown.value](value));
  const stops = [0, 0.25, 0.5, 0.75, 1].map((share) => `rgb(${colour(share).slice(0, 3)})`);
  const bar = html("span");
  bar.style.background = `linear-gradient(to right, ${stops})`;
  key.replaceChildren(`${worst} or worse`, bar, best);
}

const at = ({ x, y, z }) => coordinates([x, y, z]);

function described({ hit_rate, error_m }) {
  if (error_m === null) return "too few microphones for a position";
  const share = chance(hit_rate);
  return `${share} of talkers located within 0.2 m, typically to ${distance(error_m)}`;
}

const sentencesOf = (plan) => [
  `Predicted: ${described(plan)}.`,
  ...Object.entries(plan.rooms).map(([name, room]) => `In ${name}: ${described(room)}.`),
  ...plan.notes,
  ...(plan.one_more ? [`With one more at ${at(plan.one_more)}: ${described(plan.one_more)}.`] : []),
];

for (const control of [isOn, nodes, ceiling]) control.addEventListener("change", update);
shown.addEventListener("change", draw);
onFrame(update);
onTab(update);
