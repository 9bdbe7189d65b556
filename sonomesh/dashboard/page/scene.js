// What the page knows, gathered from the frames.

export const TRAIL_MS = 30_000;
const MOST_STEPS = 300;

export const emptyScene = () => ({ sources: [], steps: [], truth: [], states: new Map() });

export function learn(scene, { record, room, truth, map, spectrum, playground, raw_bytes_per_s }) {
  Object.assign(scene, { room, playground, raw_bytes_per_s, truth: truth ?? [] });
  const seenMs = performance.now();
  if (record.type === "estimate") {
    Object.assign(scene, { estimate: record, map, spectrum });
    scene.sources = record.sources.map((found) => ({
      ...found,
      position: [found.x, found.y, found.z],
      seenMs,
    }));
    scene.steps.push(...scene.sources);
  } else {
    scene.status = record;
    scene.states = new Map(record.nodes.map((node) => [node.name, node.state]));
  }
  scene.steps = scene.steps.filter((step) => seenMs - step.seenMs < TRAIL_MS).slice(-MOST_STEPS);
}
