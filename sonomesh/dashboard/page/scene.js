// What the page knows of the site, gathered from the frames.

/** The latest frame's fields, such as `room`, and the latest `status` and `estimate` records. */
export const scene = {};

const frameListeners = [];
const forgetListeners = [];

/** `listener(frame)` is called for each frame, once `scene` has it. */
export const onFrame = (listener) => frameListeners.push(listener);

/** `listener()` is called when the next frame will not follow on from the last. */
export const onForget = (listener) => forgetListeners.push(listener);

export const isRecorded = () => scene.at_s !== undefined;

/** The clock by which marks fade. A recording's own follows its pauses and its speed. */
export const sceneMs = () => (isRecorded() ? 1000 * scene.at_s : performance.now());

export function learn(frame) {
  const { record, map, spectrum, truth, ...rest } = frame;
  Object.assign(scene, rest, { truth: truth ?? [] });
  if (record.type === "estimate") Object.assign(scene, { estimate: record, map, spectrum });
  else if (record.type !== "event") scene.status = record;
  for (const listener of frameListeners) listener(frame);
}

export function forget() {
  Object.assign(scene, { status: null, estimate: null, map: null, spectrum: null, truth: [] });
  for (const listener of forgetListeners) listener();
}

forget();
