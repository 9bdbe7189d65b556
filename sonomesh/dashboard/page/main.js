// Joins the server's frames to the parts of the page.

import { find, write } from "./elements.js";
import { showNodes } from "./nodes.js";
import { Playground } from "./playground.js";
import { RoomView } from "./room.js";
import { emptyScene, learn } from "./scene.js";
import { follow } from "./server.js";
import { drawSpectrum } from "./spectrum.js";
import { showEstimate, showTraffic } from "./tiles.js";

const scene = emptyScene();
const views = [new RoomView(find("#plan"), 1), new RoomView(find("#side"), 2)];
const playground = new Playground(scene, views);

function draw() {
  if (!scene.room) return;
  for (const view of views) view.draw(scene);
  drawSpectrum(find("#spectrum svg"), scene.spectrum);
}

function showLink(state, text) {
  document.body.dataset.link = state;
  write(find("#link"), text);
}

function onFrame(frame) {
  if (document.body.dataset.link === "lost") {
    // It may be another run, of another room.
    Object.assign(scene, emptyScene(), { map: null, spectrum: null });
  }
  showLink("live", frame.record.type === "summary" ? "The run has ended" : "Connected");
  learn(scene, frame);
  if (frame.record.type === "estimate") {
    showEstimate(scene);
  } else if (frame.record.type !== "event") {
    showTraffic(scene);
    showNodes(scene);
  }
  playground.show();
  draw();
}

function onLoss(refused) {
  const ended = scene.status?.type === "summary";
  const cause = ended ? "The run has ended. Waiting for the next." : "Lost the server. Retrying.";
  showLink("lost", refused ? "The token has changed: open the newly printed link." : cause);
}

addEventListener("resize", draw);
follow(onFrame, onLoss);
