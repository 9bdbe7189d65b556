// Talks to the fusion center, with the token of the page's own link.

const RETRY_MS = 1000;
const SILENCE_MS = 5000; // the server sends at least an empty line every 2 s

const token = new URLSearchParams(location.search).get("token");
const headers = token ? { authorization: `Bearer ${token}` } : {};

/** Hands over each frame, for ever. `onLoss` learns whether the server refused the token. */
export async function follow(onFrame, onLoss) {
  for (;;) {
    while (document.hidden) await once(document, "visibilitychange");
    const refused = await readFrames(onFrame);
    if (document.hidden) continue;
    onLoss(refused);
    await pause(RETRY_MS);
  }
}

async function readFrames(onFrame) {
  const stream = new AbortController();
  const giveUp = () => stream.abort();
  let watchdog = setTimeout(giveUp, SILENCE_MS);
  try {
    const response = await fetch("api/frames", { headers, signal: stream.signal });
    if (!response.ok) return response.status === 401;
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    // A hidden page lets go, as a browser has only six connections to a server.
    while (!document.hidden) {
      const { value, done } = await reader.read();
      if (done) break;
      clearTimeout(watchdog);
      watchdog = setTimeout(giveUp, SILENCE_MS);
      const lines = (rest + value).split("\n");
      rest = lines.pop();
      // As tasks of their own, so that a fault in drawing is not taken for a lost server.
      for (const line of lines.filter(Boolean)) queueMicrotask(() => onFrame(JSON.parse(line)));
    }
  } catch {
    // However the connection ended, the cure is the same.
  } finally {
    clearTimeout(watchdog);
    giveUp();
  }
  return false;
}

/** The response to a GET, or to a POST of `body` as JSON. Throws a sentence for the user. */
export async function request(path, body, method = body ? "POST" : "GET") {
  const response = await fetch(path, {
    method,
    headers: { ...headers, "content-type": "application/json" },
    body: JSON.stringify(body),
  }).catch(() => {
    throw new Error("The server does not answer: check that sonomesh runs.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** As `request`, but gives the answer's JSON. */
export const ask = async (...parts) => (await request(...parts)).json();

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const once = (target, type) =>
  new Promise((resolve) => target.addEventListener(type, resolve, { once: true }));
