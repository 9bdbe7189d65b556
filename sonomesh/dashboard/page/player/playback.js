// Feeds a recording's frames to the page as their time comes, and fetches them a little ahead.

import { forget, learn } from "../scene.js";
import { request } from "../server.js";

const FETCHED_S = 10; // at a time, at the recording's own speed
const LEAD_S = 2; // is shown at once after a jump, so that the sources have a trail

export class Playback {
  /** The server's description: `duration_s` grows until it `is_whole`. */
  recording = null;
  at_s = 0;
  #frames = [];
  #fetched_s = 0;
  #hasJumped = true;
  #isFetching = false;
  #jumps = 0;

  get hasEnded() {
    const { is_whole, duration_s } = this.recording;
    return is_whole && this.at_s >= duration_s && this.#fetched_s > duration_s;
  }

  seek(at_s) {
    this.at_s = Math.min(Math.max(at_s, 0), this.recording.duration_s);
    this.#fetched_s = Math.max(this.at_s - LEAD_S, 0);
    [this.#frames, this.#hasJumped] = [[], true];
    this.#jumps++;
  }

  /** Moves on by so much, as far as there are frames. A `speed` fetches further ahead. */
  advance(by_s, speed) {
    const reach_s = Math.min(this.#fetched_s, this.recording.duration_s);
    this.at_s = Math.max(Math.min(this.at_s + by_s, reach_s), this.at_s);
    while (this.#frames[0]?.at_s <= this.at_s) learn(this.#frames.shift());
    const length_s = FETCHED_S * Math.max(speed, 1);
    if (this.#fetched_s < this.at_s + length_s / 2) this.#fetch(length_s);
  }

  async #fetch(length_s) {
    const { is_whole, duration_s } = this.recording;
    const [since, jumps] = [this.#fetched_s, this.#jumps];
    const until = Math.min(since + length_s, is_whole ? Infinity : duration_s);
    if (this.#isFetching || (until <= since && !this.#hasJumped)) return;
    this.#isFetching = true;
    const text = await request(`api/player?${new URLSearchParams({ since, until })}`)
      .then((response) => response.text())
      .catch(() => ""); // the page's top line tells of a lost server
    this.#isFetching = false;
    if (!text || jumps !== this.#jumps) return;
    const frames = text.trim().split("\n").map((line) => JSON.parse(line));
    this.#frames.push(...frames.filter(({ at_s }) => this.#hasJumped || at_s >= since));
    if (this.#hasJumped) forget();
    [this.#fetched_s, this.#hasJumped] = [until, false];
    this.advance(0, 1);
  }
}
