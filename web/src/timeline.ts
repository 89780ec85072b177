// The slider that replays the past.
import { byId, setPressed, utc } from "./dom";
import type { Query, Status } from "./http";
import * as view from "./view";

const TICK_MS = 250;
/** The whole history plays in this long, or in real time if that is shorter. */
const REPLAY_MS = 120_000;
const STALE_MS = 300_000;

let [firstMs, lastMs] = [0, 0];
let playing: ReturnType<typeof setInterval> | undefined;

function atMs(): number | undefined {
  const parsed = Date.parse(view.get("at") ?? "");
  return Number.isNaN(parsed) ? undefined : parsed;
}

/** A long history is likely to have long silences too. */
function maxAgeMinutes(): number {
  return Math.min(Math.max(Math.round((lastMs - firstMs) / 100 / 60_000), 2), 1440);
}

/** The parameters that ask for the moment shown. */
export function moment(): Query {
  const at = atMs();
  return at === undefined ? {} : { at: new Date(at).toISOString(), max_age: `${maxAgeMinutes()}m` };
}

function goTo(timeMs: number | undefined): void {
  view.set({ at: timeMs === undefined ? null : new Date(timeMs).toISOString() });
}

function show(): void {
  const [at, slider] = [atMs(), byId<HTMLInputElement>("slider")];
  slider.valueAsNumber = at === undefined ? 10_000 : (10_000 * (at - firstMs)) / Math.max(lastMs - firstMs, 1);
  setPressed("live", at === undefined);
  byId("play").textContent = playing ? "Pause" : "Replay";
  const live =
    lastMs && Date.now() - lastMs > STALE_MS
      ? `Last known positions. The newest event is from ${utc(lastMs)}.`
      : "Each object's newest position.";
  byId("moment").textContent =
    at === undefined ? live : `${utc(at)}, of objects heard from within ${maxAgeMinutes()} minutes.`;
}

function pause(): void {
  clearInterval(playing);
  playing = undefined;
  show();
}

function play(): void {
  const stepMs = TICK_MS * Math.max((lastMs - firstMs) / REPLAY_MS, 1);
  playing = setInterval(() => {
    const next = (atMs() ?? lastMs) + stepMs;
    if (next >= lastMs) pause();
    goTo(next < lastMs ? next : undefined);
  }, TICK_MS);
  goTo(atMs() ?? firstMs);
  show();
}

export function noteSpan(status: Status): void {
  [firstMs, lastMs] = [Date.parse(status.first_ts ?? "") || 0, Date.parse(status.last_ts ?? "") || 0];
  show();
}

export function startTimeline(): void {
  const slider = byId<HTMLInputElement>("slider");
  slider.oninput = () => goTo(firstMs + ((lastMs - firstMs) * slider.valueAsNumber) / 10_000);
  byId("play").onclick = () => (playing ? pause() : play());
  byId("live").onclick = () => {
    pause();
    goTo(undefined);
  };
  view.watch(["at"], show);
}
