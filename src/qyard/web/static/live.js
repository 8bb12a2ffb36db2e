// When to refresh: soon after any event, now and then without one, and never while hidden.

import { open } from "./api.js";

const LEAST_PAUSE_MS = 700;
const RETRY_MS = 2000;
const REST_FACTOR = 4; // A slow answer earns the server a longer rest.

export class Live {
  connected = false;
  #refresh;
  #changed;
  #stream = null;
  #timer = 0;
  #due = Infinity;
  #restsUntil = 0;
  #turn = 0;
  #busy = false;
  #stale = false;

  /** `refresh` resolves to the milliseconds for which what it shows is good without an event. */
  constructor(refresh, changed) {
    this.#refresh = refresh;
    this.#changed = changed;
    document.addEventListener("visibilitychange", () => {
      if (document.hidden) this.stop();
      else this.now();
    });
  }

  /** For what the user did. It does not wait for a refresh that is under way. */
  async now() {
    const turn = ++this.#turn;
    const began = performance.now();
    this.#unplan();
    this.#busy = true;
    this.#stale = false;
    const goodFor = await this.#refresh(() => turn === this.#turn);
    if (turn !== this.#turn) return;
    this.#busy = false;
    if (goodFor == null || document.hidden) return this.stop();
    const rest = Math.max(LEAST_PAUSE_MS, REST_FACTOR * (performance.now() - began));
    this.#restsUntil = performance.now() + rest;
    this.#plan(this.#stale ? 0 : goodFor);
    if (!this.#stream) this.#listen((this.#stream = new AbortController()));
  }

  stop() {
    this.#unplan();
    this.#stream?.abort();
    this.#stream = null;
  }

  #unplan() {
    clearTimeout(this.#timer);
    this.#due = Infinity;
  }

  #plan(delay) {
    const due = Math.max(performance.now() + delay, this.#restsUntil);
    if (due >= this.#due) return;
    this.#unplan();
    this.#due = due;
    this.#timer = setTimeout(() => this.now(), due - performance.now());
  }

  #poke(delay = 0) {
    if (this.#busy) this.#stale = true;
    else this.#plan(delay);
  }

  async #listen(stream) {
    try {
      const reader = (await open("events", { signal: stream.signal })).body.getReader();
      this.#report(true);
      // Which event it was does not matter, so a burst of them is not even parsed.
      do this.#poke();
      while (!(await reader.read()).done);
    } catch {
      // The refresh that follows finds out why, and opens the stream again.
    }
    if (stream !== this.#stream) return;
    this.#stream = null;
    this.#report(false);
    this.#poke(RETRY_MS);
  }

  #report(connected) {
    this.connected = connected;
    this.#changed();
  }
}
