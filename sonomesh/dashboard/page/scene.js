// What the page knows, gathered from the frames.

export const DEVIATIONS_95 = 2.448; // the ellipse that holds 95% of a Gaussian in a plane
export const TRAIL_MS = 30_000;
const MOST_STEPS = 300;
const EVENT_MS = 6000; // outdoors, an event is drawn as a source for this long
const MOST_EVENTS = 5;
const SURE = 0.9;

let eventCount = 0;

/** A covariance that is drawn as a circle. An event's own is swollen by its unlikely rivals. */
const within = (radius_m) =>
  [0, 1, 2].map((row) => [0, 0, 0].with(row, (radius_m / DEVIATIONS_95) ** 2));

export const emptyScene = () => ({ sources: [], steps: [], truth: [], states: new Map() });

export function learn(scene, { record, room, truth, map, spectrum, playground, raw_bytes_per_s }) {
  Object.assign(scene, { room, playground, raw_bytes_per_s, truth: truth ?? [] });
  const seenMs = performance.now();
  const sourceOf = (found) => ({ ...found, position: [found.x, found.y, found.z], seenMs });
  if (record.type === "event") {
    const source = sourceOf({ ...record, id: ++eventCount });
    if (record.confidence >= SURE) source.covariance = within(record.radius_m);
    scene.sources = [source, ...scene.sources].slice(0, MOST_EVENTS);
    scene.steps.push(source);
  } else if (record.outdoors) {
    Object.assign(scene, { estimate: record, map, spectrum });
    scene.sources = scene.sources.filter((source) => seenMs - source.seenMs < EVENT_MS);
  } else if (record.type === "estimate") {
    Object.assign(scene, { estimate: record, map, spectrum });
    scene.sources = record.sources.map(sourceOf);
    scene.steps.push(...scene.sources);
  } else {
    scene.status = record;
    scene.states = new Map(record.nodes.map((node) => [node.name, node.state]));
  }
  scene.steps = scene.steps.filter((step) => seenMs - step.seenMs < TRAIL_MS).slice(-MOST_STEPS);
}
