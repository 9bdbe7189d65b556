// Above every tab: the fusion center's warnings, and word of a microphone that has moved.

import { find, html, write } from "../elements.js";
import { onFrame, scene } from "../scene.js";
import { currentTab, showTab } from "../tabs.js";
import { button } from "./forms.js";

const warnings = html("p", { id: "warnings", class: "card banner", role: "alert", hidden: "" });
const need = html("span");
const invitation = html(
  "p",
  { id: "to-setup", class: "card banner", hidden: "" },
  need,
  button("Open Set up", () => showTab("setup")),
);
find("#banners").append(warnings, invitation);

onFrame(() => {
  write(warnings, scene.warnings?.join("\n") ?? "");
  warnings.hidden = !warnings.textContent;
  write(need, scene.setup ? reasonToSetUp() : "");
  invitation.hidden = !need.textContent || currentTab() === "setup";
});

function reasonToSetUp() {
  const found = Object.keys(scene.estimate?.found ?? {});
  if (found.length) return `The sound gives a new position for ${found.join(", ")}.`;
  const isNew = scene.status?.positions === 0 && scene.estimate?.note;
  return isNew ? "The site gives no positions yet." : "";
}
