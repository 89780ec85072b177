// Keeps a part of the page current. Its failures are shown in its `note`.
import { say } from "./dom";
import { isTransient } from "./http";
import * as state from "./state";

const RETRY_MS = 2000;

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, ms));
}

/** Runs when one of the keys changes, in place of a run that is under way, and again after an outage. Returns a way to run it. */
export function task(keys: state.Key[], note: HTMLElement, run: (signal: AbortSignal) => Promise<void>): () => void {
  let current = new AbortController();
  const start = async (): Promise<void> => {
    current.abort();
    current = new AbortController();
    for (const { signal } = current; !signal.aborted; await sleep(RETRY_MS)) {
      try {
        return await run(signal);
      } catch (error) {
        if (signal.aborted) return;
        say(note, error);
        if (!isTransient(error)) return;
      }
    }
  };
  state.watch(keys, start);
  return start;
}

/** Runs again and again while the map is in sight, and sooner when a key changes. Each run ends before the next starts. */
export function poll(keys: state.Key[], note: HTMLElement, periodMs: number, run: () => Promise<void>): void {
  let wake = (): void => {};
  state.watch([...keys, "tab"], () => wake());
  document.addEventListener("visibilitychange", () => wake());
  void (async () => {
    for (;;) {
      const started = performance.now();
      const woken = new Promise<void>((resolve) => {
        wake = resolve;
      });
      if (isInSight()) await run().catch((error) => say(note, error));
      // What is slow is asked for less often, so that an open tab never keeps the server busy.
      const tookMs = performance.now() - started;
      await Promise.race([sleep(Math.max(periodMs - tookMs, Math.min(2 * tookMs, 10 * periodMs))), woken]);
    }
  })();
}

export function isInSight(): boolean {
  return !document.hidden && state.get("tab") !== "keys";
}
