// The bytes that the nodes send.

import { find, write } from "../elements.js";
import { bytes, percent, whole } from "../format.js";

export function showTraffic({ status, raw_bytes_per_s }) {
  const sending = status.nodes.map((node) => node.recent_bytes_per_s).filter(Boolean);
  const total = sending.reduce((sum, rate) => sum + rate, 0);
  const rate = total / (sending.length || 1);
  fill("#rate", rate ? `${whole(rate)} B/s` : "–", "mean over 10 s");
  fill("#share", rate ? percent(rate / raw_bytes_per_s, 2) : "–", `of ${bytes(raw_bytes_per_s)}/s`);
}

function fill(tile, value, detail) {
  write(find(`${tile} .value`), value);
  write(find(`${tile} .detail`), detail);
}
