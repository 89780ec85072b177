// A window of time, with a picture of the events around the view, and the controls that choose a moment in it.
import { read } from "./api";
import { area } from "./camera";
import { bind, byId, count, say, setPressed, sum } from "./dom";
import { FILTER, fleetFilter } from "./filter";
import type { CellPage, EventPage, Query } from "./http";
import { at, atMs, goLive, maxAge, USUAL_MAX_AGE } from "./moment";
import * as state from "./state";
import { poll } from "./tasks";
import { DAY_MS, iso, parseTime, plain, utc } from "./time";

const STEPS = 1000;
const BARS = 150;
const MIN_WINDOW_MS = 60_000;
const MAX_WINDOW_MS = 36_500 * DAY_MS;
const REFRESH_MS = 15_000;
const STALE_MS = 300_000;

type Window = [fromMs: number, toMs: number];

/** The last day's worth of events around the view, which is the window until the user chooses one. */
let recent: Window | undefined;

/** The first or the last time of the events around the view that pass `query`. */
export async function edge(order: "asc" | "desc", query: Query = {}): Promise<number | undefined> {
  const page: EventPage = await read("events", {
    bbox: area(),
    ...fleetFilter(),
    order,
    limit: 1,
    fields: "keys",
    ...query,
  });
  return page.events[0] && Date.parse(page.events[0].ts);
}

function chosenWindow(): Window | undefined {
  const [from = Number.NaN, to = Number.NaN] = state.get("window")?.split("/").map(Date.parse) ?? [];
  return from < to ? [from, to] : undefined;
}

export function timeWindow(): Window | undefined {
  return chosenWindow() ?? recent;
}

function setWindow([from, to]: Window): void {
  state.set({ window: `${iso(from)}/${iso(Math.max(to, from + MIN_WINDOW_MS))}` });
}

/** The window stands still in the past, and moves only to keep the moment in it. */
function keepInWindow(): void {
  const now = atMs();
  if (now === undefined) return;
  const [from, to] = timeWindow() ?? [now - DAY_MS / 48, now + DAY_MS / 48];
  setWindow(now >= from && now <= to ? [from, to] : [now - (to - from) / 2, now + (to - from) / 2]);
}

function zoom(factor: number): void {
  const [from, to] = timeWindow() ?? [];
  if (from === undefined || to === undefined) return;
  const pivot = atMs() ?? to;
  const scale = Math.min(Math.max((to - from) * factor, MIN_WINDOW_MS), MAX_WINDOW_MS) / (to - from);
  setWindow([pivot - (pivot - from) * scale, pivot + (to - pivot) * scale]);
}

async function zoomToAll(): Promise<void> {
  const [first, last] = await Promise.all([edge("asc"), edge("desc")]);
  if (first !== undefined && last !== undefined)
    setWindow([Math.min(first, atMs() ?? first), Math.max(last + 1, atMs() ?? last)]);
}

function paint(bars: Map<number, number>, stepMs: number, [from, to]: Window): void {
  const canvas = byId<HTMLCanvasElement>("histogram");
  const [context, { width, height }] = [canvas.getContext("2d") as CanvasRenderingContext2D, canvas];
  const most = Math.max(...bars.values());
  context.clearRect(0, 0, width, height);
  context.fillStyle = "#3f6f8f";
  for (const [startMs, events] of bars) {
    // One event among millions must still show.
    const high = Math.max(height * Math.sqrt(events / most), 4);
    context.fillRect((width * (startMs - from)) / (to - from), height - high, (width * stepMs) / (to - from), high);
  }
}

async function refresh(): Promise<void> {
  if (!chosenWindow()) {
    // An event that is dated ahead must not stretch the window.
    const last = await edge("desc", { to: iso(Date.now() + 60_000) });
    const first = last === undefined ? undefined : await edge("asc", { from: iso(last - DAY_MS) });
    recent = first === undefined || last === undefined ? undefined : [Math.min(first, last - MIN_WINDOW_MS), last + 1];
    show();
  }
  const [shown, bars] = [timeWindow(), new Map<number, number>()];
  if (!shown) paint(bars, 1, [0, 1]);
  if (!shown) return say(byId("window-note"), "no events around here");
  const stepS = Math.ceil((shown[1] - shown[0]) / BARS / 1000);
  const range = { from: iso(shown[0]), to: iso(shown[1]), step: `${stepS}s`, timeout: "5s" };
  const counting = read<CellPage>("cells", { bbox: area(), ...fleetFilter(), ...range, res: 0, limit: 100_000 });
  const { cells } = await counting.finally(() => paint(bars, 1, shown));
  for (const { ts, count } of cells) bars.set(Date.parse(ts), (bars.get(Date.parse(ts)) ?? 0) + count);
  paint(bars, 1000 * stepS, shown);
  say(byId("window-note"), count(sum([...bars.values()]), "event"));
}

function show(): void {
  const [now, [from, to] = [0, 1], slider, field] = [
    atMs(),
    timeWindow(),
    byId<HTMLInputElement>("slider"),
    byId<HTMLInputElement>("at"),
  ];
  // The far right is for the present alone.
  slider.valueAsNumber = now === undefined ? STEPS : Math.min((STEPS * (now - from)) / (to - from), STEPS - 1);
  slider.setAttribute("aria-valuetext", now === undefined ? "Live" : utc(now));
  if (document.activeElement !== field) field.value = now === undefined ? "" : plain(now);
  setPressed("live", now === undefined);
  say(byId("window-from"), timeWindow() ? plain(from) : "");
  say(byId("window-to"), timeWindow() ? plain(to) : "");
  const isStale = recent && Date.now() - recent[1] > STALE_MS;
  const live =
    recent && isStale
      ? `Last known positions. The newest here is from ${utc(recent[1] - 1)}.`
      : "Each object's newest position.";
  say(byId("moment"), now === undefined ? live : `${utc(now)}, of objects heard from within ${maxAge()}.`);
}

export function startTimeline(): void {
  const [slider, field] = [byId<HTMLInputElement>("slider"), byId<HTMLInputElement>("at")];
  slider.oninput = () => {
    const [from, to] = timeWindow() ?? [];
    if (from === undefined || to === undefined || slider.valueAsNumber === STEPS) goLive();
    else state.set(at(Math.round(from + ((to - from) * slider.valueAsNumber) / STEPS)));
    show();
  };
  field.onchange = () => {
    try {
      if (field.value.trim()) state.set({ ...at(parseTime(field.value)), playing: null });
      else goLive();
    } catch (error) {
      say(byId("moment"), error);
    }
  };
  byId("live").onclick = goLive;
  byId("zoom-in").onclick = () => zoom(1 / 4);
  byId("zoom-out").onclick = () => zoom(4);
  byId("zoom-all").onclick = () => zoomToAll().catch((error) => say(byId("window-note"), error));
  bind("max-age", "max_age", USUAL_MAX_AGE);
  state.watch(["at"], keepInWindow);
  state.watch(["at", "max_age", "window"], show);
  poll([...FILTER, "area", "window"], byId("window-note"), REFRESH_MS, refresh);
}
