// Draws the site's named zones on every tab.

import { svg } from "../elements.js";
import { Labels } from "../map/labels.js";
import { map } from "../map/map.js";
import { scene } from "../scene.js";

// A new site redraws all layers, so this one needs no listener.
map.addLayer({
  level: "site",
  draw(to) {
    const labels = new Labels(to);
    return (scene.room?.zones ?? []).flatMap(({ name, outline, label }) => [
      svg("polygon", { class: "zone", points: outline.map(to.pixel).join(" ") }),
      ...labels.place(label, name, "zone-name", { gap: 9 }),
    ]);
  },
});
