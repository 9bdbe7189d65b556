// The site as the fusion center runs it, and the requests that change it.

import { onFrame, scene } from "../scene.js";
import { ask, pause } from "../server.js";
import { currentTab } from "../tabs.js";

const POLL_MS = 300; // about one packet of each node, so that the levels move

/** The answer of `api/setup`. */
export const site = {};

const listeners = [];

/** `listener()` is called whenever `site` is new, which is only while the Set up tab shows. */
export const onSite = (listener) => listeners.push(listener);

/** Calls `begin()` once, if the run offers setting up: a demo or a replay does not. */
export function whenOffered(begin) {
  let begun = false;
  onFrame(() => {
    if (begun || !scene.setup) return;
    begun = true;
    begin();
  });
}

export const isUp = ({ state }) => state === "live" || state === "silent";
export const mayChange = () => site.has_token && !site.unwritable;

/** `parts` are any of room, height, temperature_c, host, add, move and revoke. */
export const change = (parts) => ask("api/setup/site", parts);

async function refresh() {
  Object.assign(site, await ask("api/setup"));
  for (const listener of listeners) listener();
}

export async function keepFresh() {
  for (;;) {
    const isWatched = currentTab() === "setup" && !document.hidden;
    if (isWatched && scene.setup && document.body.dataset.link !== "lost") {
      await refresh().catch(console.warn); // the header tells of a lost server
    }
    await pause(POLL_MS);
  }
}
