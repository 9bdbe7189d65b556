// The Live tab: what sounds now, and how the nodes are.

import { find, fromTemplate } from "../elements.js";
import { followPointers } from "../map/gestures.js";
import { map } from "../map/map.js";
import { showSite } from "../map/site.js";
import { View } from "../map/view.js";
import { onFrame, scene } from "../scene.js";
import { onTab, tab } from "../tabs.js";
import { powerLayer, sourceLayer } from "./marks.js";
import { showNodes } from "./nodes.js";
import { Playground } from "./playground.js";
import { showSources } from "./sources.js";
import { drawSpectrum } from "./spectrum.js";
import { showTraffic } from "./tiles.js";
import { track } from "./tracks.js";

const SIDE_HEIGHTS = [130, 200]; // pixels

const { panel, below, legend } = tab("live");
panel.append(fromTemplate("#live-panel"));
below.append(fromTemplate("#live-below"));
legend.append(fromTemplate("#live-legend"));

const side = new View(find("#side"), 2, () => SIDE_HEIGHTS);
showSite(side);
followPointers(side, false);
const views = [map, side];
const layers = views.flatMap((view) => [view.addLayer(powerLayer()), view.addLayer(sourceLayer())]);
const playground = new Playground(views);

const showSpectrum = () => drawSpectrum(find("#spectrum svg"), scene.spectrum);

onFrame(({ record }) => {
  track(record);
  showSources();
  if (scene.status) {
    showTraffic(scene);
    showNodes(scene);
  }
  playground.show();
  for (const layer of layers) layer.redraw();
  showSpectrum();
  find(".key-truth").hidden = !scene.truth.length;
  find(".key-map").hidden = scene.room.outdoors;
});
onTab(showSpectrum);
addEventListener("resize", showSpectrum);
