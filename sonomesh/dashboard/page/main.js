// Loads the page's features, and feeds them the server's frames.

import "./live/live.js";
import "./history/history.js";
import "./setup/setup.js";
import "./setup/warnings.js";
import "./plan/plan.js";
import "./zones/zones.js";

import { find, write } from "./elements.js";
import { takeRecording } from "./player/player.js";
import { forget, isRecorded, learn, scene } from "./scene.js";
import { follow } from "./server.js";

function showLink(state, text) {
  document.body.dataset.link = state;
  write(find("#link"), text);
  for (const panel of document.querySelectorAll("[role=tabpanel], .below")) {
    panel.disabled = state === "lost";
  }
}

function onFrame(frame) {
  takeRecording(frame.recording);
  if (frame.recording) return showLink("live", "A recording");
  if (document.body.dataset.link === "lost") forget(); // it may be another run, of another site
  showLink("live", frame.record.type === "summary" ? "The run has ended" : "Connected");
  learn(frame);
}

function onLoss(refused) {
  const ended = scene.status?.type === "summary" && !isRecorded();
  const cause = ended ? "The run has ended. Waiting for the next." : "Lost the server. Retrying.";
  showLink("lost", refused ? "The token has changed: open the newly printed link." : cause);
}

follow(onFrame, onLoss);
