// The chosen object: its attributes and its track.
import type { Map as MapLibre } from "maplibre-gl";
import { read, readText } from "./api";
import { draw, NOTHING } from "./basemap";
import { fit } from "./camera";
import { byId, count, make, say, setPressed } from "./dom";
import { offerExport } from "./export";
import type { EventPage, Name, PositionEvent } from "./http";
import { atMs } from "./moment";
import * as state from "./state";
import { poll } from "./tasks";
import { iso, utc } from "./time";

const MAX_TRACK = 5000;
/** In between, only newer events are asked for. This shows the late and the erased ones. */
const RELOAD_MS = 20_000;

declare global {
  interface JSON {
    rawJSON?(text: string): unknown;
  }
}

/** Keeps the digits of a number that is too long for a float, where the browser can. */
function keepDigits(_key: string, value: unknown, context?: { source?: string }): unknown {
  const rounded = typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
  return rounded && context?.source && JSON.rawJSON ? JSON.rawJSON(context.source) : value;
}

export function chosen(): Name | undefined {
  const [kind, id] = [state.get("kind"), state.get("id")];
  return kind && id ? { kind, id } : undefined;
}

/** The newest events come first. */
let track = { of: "", events: [] as PositionEvent[], isCut: false, loaded: 0 };

export function shownEvent(): PositionEvent | undefined {
  return track.events[0];
}

async function load(name: Name): Promise<typeof track> {
  const [now, of, newest] = [atMs(), JSON.stringify(name), Date.parse(shownEvent()?.ts ?? "")];
  const goesOn = track.of === of && Date.now() - track.loaded < RELOAD_MS && newest <= (now ?? Infinity);
  const range = { from: goesOn ? iso(newest + 1) : undefined, to: now === undefined ? undefined : iso(now + 1) };
  const page: EventPage = JSON.parse(
    await readText("events", { ...name, ...range, order: "desc", limit: MAX_TRACK }),
    keepDigits,
  );
  if (!goesOn || page.next) return { of, events: page.events, isCut: page.next !== null, loaded: Date.now() };
  const events = [...page.events, ...track.events];
  return { ...track, events: events.slice(0, MAX_TRACK), isCut: track.isCut || events.length > MAX_TRACK };
}

async function whyNoTrack(name: Name): Promise<string> {
  const [first] = (await read<EventPage>("events", { ...name, limit: 1 })).events;
  return first
    ? `Not yet seen at this moment. Its first event is from ${utc(first.ts)}.`
    : "No such object: it is unknown, erased or expired.";
}

function showAttributes(): void {
  const [table, event, selection] = [byId("attributes"), shownEvent(), getSelection()];
  // New rows would end what the user is selecting.
  if (event && selection?.isCollapsed === false && selection.containsNode(table, true)) return;
  const facts = event && [
    ["time", utc(event.ts)],
    ["position", `${event.lat}, ${event.lon}`],
    ...Object.entries(event.attrs ?? {}),
  ];
  const texts = (facts ?? []).map(([key, value]) => [
    String(key),
    typeof value === "string" ? value : JSON.stringify(value),
  ]);
  if (table.textContent === texts.flat().join("")) return;
  table.replaceChildren(...texts.map(([key = "", value = ""]) => make("tr", make("th", key), make("td", value))));
}

async function refresh(map: MapLibre): Promise<void> {
  const name = chosen();
  if (!name) return;
  const loaded = await load(name);
  const size = loaded.events.length
    ? `Track of ${loaded.isCut ? "the newest " : ""}${count(loaded.events.length, "event")}`
    : await whyNoTrack(name);
  if (loaded.of !== JSON.stringify(chosen())) return;
  const hasChanged = loaded.loaded !== track.loaded || loaded.events[0] !== shownEvent();
  track = loaded;
  let lastLon = shownEvent()?.lon ?? 0;
  const line = track.events.map(({ lon, lat }) => {
    lastLon = lon + 360 * Math.round((lastLon - lon) / 360);
    return [lastLon, lat];
  });
  const geometries: GeoJSON.Geometry[] = [
    { type: "LineString", coordinates: line },
    { type: "MultiPoint", coordinates: line.slice(0, 1) },
  ];
  if (hasChanged) draw(map, "track", { type: "GeometryCollection", geometries });
  showAttributes();
  say(byId("track-size"), size);
  const event = shownEvent();
  if (!state.get("map")) fit(map, line);
  else if (event && state.get("follow") && !map.isMoving()) map.jumpTo({ center: [event.lon, event.lat] });
}

export function closeObject(): void {
  if (byId("object").contains(document.activeElement)) byId("find-id").focus();
  state.set({ kind: null, id: null, follow: null, day: null });
}

export function startObject(map: MapLibre): void {
  map.addSource("track", { type: "geojson", data: NOTHING });
  map.addLayer({
    id: "track",
    type: "line",
    source: "track",
    paint: { "line-color": "#fff", "line-width": 1.5, "line-opacity": 0.8 },
  });
  const ring = { "circle-radius": 12, "circle-opacity": 0, "circle-stroke-color": "#fff", "circle-stroke-width": 2 };
  map.addLayer({ id: "chosen", type: "circle", source: "track", filter: ["==", "$type", "Point"], paint: ring });

  byId("close-object").onclick = closeObject;
  byId("follow").onclick = () => state.set({ follow: state.get("follow") ? null : "yes" });
  map.on("dragstart", () => state.set({ follow: null }));
  state.watch(["follow"], () => setPressed("follow", Boolean(state.get("follow"))));
  state.watch(["kind", "id"], () => {
    const name = chosen();
    track = { of: "", events: [], isCut: false, loaded: 0 };
    byId("object").hidden = !name;
    showAttributes();
    draw(map, "track", NOTHING);
    if (!name) return;
    say(byId("object-name"), `${name.kind} ${name.id}`);
    say(byId("track-size"), "Loading…");
    offerExport(byId("track-export"), { ...name });
    byId("object").scrollIntoView({ block: "nearest" });
  });
  poll(["kind", "id", "at", "follow"], byId("track-size"), 1000, () => refresh(map));
}
