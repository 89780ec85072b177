// One object: finding it by its id, its attributes and its track.
import type { Map as MapLibre } from "maplibre-gl";
import { read, request } from "./api";
import { draw, NOTHING } from "./basemap";
import { button, byId, count, make, say, sleep, utc } from "./dom";
import { offerExport } from "./export";
import { fit } from "./fleet";
import type { EventPage, Name } from "./http";
import * as view from "./view";

const MAX_TRACK = 5000;
const MAX_MATCHES = 20;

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

function chosen(): Name | null {
  const [kind, id] = [view.get("kind"), view.get("id")];
  return kind && id ? { kind, id } : null;
}

/** Returns the track's positions. */
async function show(map: MapLibre, name: Name): Promise<GeoJSON.Position[]> {
  const at = Date.parse(view.get("at") ?? "");
  const query = { ...name, order: "desc", limit: MAX_TRACK, to: at ? new Date(at + 1).toISOString() : undefined };
  const { events, next }: EventPage = JSON.parse(await (await request("events", query)).text(), keepDigits);
  if (JSON.stringify(chosen()) !== JSON.stringify(name)) return [];
  let lastLon = events[0]?.lon ?? 0;
  const track = events.map(({ lon, lat }) => {
    lastLon = lon + 360 * Math.round((lastLon - lon) / 360);
    return [lastLon, lat];
  });
  const geometries: GeoJSON.Geometry[] = [
    { type: "LineString", coordinates: track },
    { type: "MultiPoint", coordinates: track.slice(0, 1) },
  ];
  draw(map, "track", { type: "GeometryCollection", geometries });
  const rows = events
    .slice(0, 1)
    .flatMap(({ ts, lat, lon, attrs }): [string, unknown][] => [
      ["time", utc(ts)],
      ["position", `${lat}, ${lon}`],
      ...Object.entries(attrs ?? {}),
    ]);
  const row = ([key, value]: [string, unknown]): HTMLElement =>
    make("tr", make("th", key), make("td", typeof value === "string" ? value : JSON.stringify(value)));
  byId("attributes").replaceChildren(...rows.map(row));
  say(byId("track-size"), `Track of ${next ? "the newest " : ""}${count(events.length, "event")}`);
  return track;
}

export function startObject(map: MapLibre): void {
  map.addSource("track", { type: "geojson", data: NOTHING });
  map.addLayer({ id: "track", type: "line", source: "track", paint: { "line-color": "#fff", "line-width": 2 } });
  const ring = { "circle-radius": 9, "circle-opacity": 0, "circle-stroke-color": "#fff", "circle-stroke-width": 2 };
  map.addLayer({ id: "chosen", type: "circle", source: "track", filter: ["==", "$type", "Point"], paint: ring });

  let [busy, flyToTrack] = [false, false];
  const refresh = async (): Promise<void> => {
    const name = chosen();
    if (!name || busy || document.hidden) return;
    busy = true;
    const track = await show(map, name).catch((error) => say(byId("track-size"), error));
    if (flyToTrack && track?.length) {
      flyToTrack = false;
      fit(map, track);
    }
    busy = false;
  };
  const open = ({ kind, id }: Name): void => {
    flyToTrack = true;
    byId("matches").replaceChildren();
    view.set({ kind, id });
  };
  const find = async (id: string): Promise<void> => {
    let page: EventPage = await read("latest", { id });
    if (page.events.length === 0) page = await read("latest", { id_prefix: id, limit: MAX_MATCHES });
    const [only, second] = page.events;
    if (only && !second) return open(only);
    const note = only ? (page.next ? "More ids start with this." : "") : "No id starts with this.";
    byId("matches").replaceChildren(
      ...page.events.map((event) => button(`${event.kind} ${event.id}`, () => open(event))),
      note,
    );
  };

  byId("find").onsubmit = (event) => {
    event.preventDefault();
    find(byId<HTMLInputElement>("find-id").value).catch((error: Error) =>
      byId("matches").replaceChildren(error.message),
    );
  };
  byId("close-object").onclick = () => view.set({ kind: null, id: null });
  view.watch(["kind", "id"], () => {
    const name = chosen();
    byId("object").hidden = !name;
    byId("attributes").replaceChildren();
    draw(map, "track", NOTHING);
    if (!name) return;
    byId("object-name").textContent = `${name.kind} ${name.id}`;
    offerExport(byId("track-export"), { ...name });
  });
  view.watch(["kind", "id", "at"], refresh);
  void (async () => {
    for (;;) await sleep(1000).then(refresh);
  })();
}
