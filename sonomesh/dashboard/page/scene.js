// What the page knows, gathered from the frames.

export const TRAIL_MS = 30_000;
const MOST_STEPS = 300;
const EVENT_MS = 6000; // outdoors, an event is drawn as a source for this long
const MOST_EVENTS = 5;

let eventCount = 0;

export const emptyScene = () => ({ sources: [], steps: [], truth: [], states: new Map() });

export function learn(scene, { record, room, truth, map, spectrum, playground, raw_bytes_per_s }) {
  Object.assign(scene, { room, playground, raw_bytes_per_s, truth: truth ?? [] });
  const seenMs = performance.now();
  const sourceOf = (found) => ({ ...found, position: [found.x, found.y, found.z], seenMs });
  if (record.type === "event") {
    const source = sourceOf({ ...record, id: ++eventCount });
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
