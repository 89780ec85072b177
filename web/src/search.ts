// The events and the visits in a shape or a fence, and in a range of time.
import type { Map as MapLibre } from "maplibre-gl";
import { read } from "./api";
import { draw, NOTHING } from "./basemap";
import { byId, count, entry, say, sum } from "./dom";
import { offerExport } from "./export";
import { FILTER, fleetFilter } from "./filter";
import type { CellPage, EventPage, Name, Page, Query } from "./http";
import { at } from "./moment";
import { drawn, NO_SHAPE, outline, parameters, TOOLS } from "./shapes";
import * as state from "./state";
import { task } from "./tasks";
import { asOfNow, DAY_MS, duration, iso, parseTime, plain } from "./time";

const MAX_SHOWN = 10_000;
const MAX_VISITS = 20_000;
const MAX_VISITORS = 100;
const RELATIVE_MS: Record<string, number> = { "-5m": 300_000, "-1h": 3_600_000, "-1d": DAY_MS };

type Visit = Name & { enter: string; exit: string | null; duration_s: number };

function startRange(): void {
  const range = byId<HTMLSelectElement>("range");
  const [from, to] = [byId<HTMLInputElement>("from"), byId<HTMLInputElement>("to")];
  const instant = ({ value }: HTMLInputElement): string | null => (value.trim() ? iso(parseTime(value)) : null);
  const change = (): void => {
    byId("custom-range").hidden = range.value !== "custom";
    try {
      state.set(range.value === "custom" ? { from: instant(from), to: instant(to) } : { from: range.value, to: null });
      say(byId("range-note"), "");
    } catch (error) {
      say(byId("range-note"), error);
    }
  };
  for (const control of [range, from, to]) control.onchange = change;
  state.watch(["from", "to"], () => {
    const [first = "", last = ""] = [state.get("from"), state.get("to")];
    const typed = (text: string): string => (Number.isNaN(Date.parse(text)) ? text : plain(text));
    if (last || (first && !(first in RELATIVE_MS)))
      [range.value, from.value, to.value] = ["custom", typed(first), typed(last)];
    else if (first || range.value !== "custom") range.value = first;
    byId("custom-range").hidden = range.value !== "custom";
  });
}

async function showVisitors(query: Query, signal: AbortSignal): Promise<void> {
  const { visits, next } = await read<Page & { visits: Visit[] }>(
    "visits",
    { ...query, limit: MAX_VISITS },
    { signal },
  );
  const byObject = new Map<string, Visit[]>();
  for (const visit of visits)
    byObject.set(`${visit.kind} ${visit.id}`, [...(byObject.get(`${visit.kind} ${visit.id}`) ?? []), visit]);
  const total = (own: Visit[]): number => sum(own.map((visit) => visit.duration_s));
  const row = ([name, own]: [string, Visit[]]): HTMLElement => {
    const { kind, id, enter, exit } = own.at(-1) as Visit;
    const detail = `${duration(total(own))} in ${count(own.length, "visit")}, ${exit ? "last from" : "not left since"} ${plain(enter)}`;
    return entry(name, detail, () => state.set({ kind, id, day: null, ...at(enter), playing: null }));
  };
  const longest = [...byObject].sort((a, b) => total(b[1]) - total(a[1])).slice(0, MAX_VISITORS);
  byId("visitors").replaceChildren(...longest.map(row));
  const listed = longest.length < byObject.size ? ` The ${longest.length} that stayed longest:` : "";
  const cut = next ? " There are more: choose a shorter time." : "";
  say(byId("visits-note"), `${count(visits.length, "visit")} by ${count(byObject.size, "object")}.${cut}${listed}`);
}

async function search(map: MapLibre, signal: AbortSignal): Promise<void> {
  const [shape, fence, from] = [drawn(), state.get("fence"), state.get("from") ?? ""];
  draw(map, "shape", shape ? { type: "LineString", coordinates: outline(...shape) } : NOTHING);
  draw(map, "found", NOTHING);
  for (const id of ["search-export", "visits-note", "visitors"]) byId(id).replaceChildren();
  if (!shape && !fence) return;
  say(byId("found"), "Searching…");
  const ago = RELATIVE_MS[from];
  const asked = {
    ...(shape ? parameters(...shape) : { fence }),
    ...fleetFilter(),
    from: ago ? iso(Date.now() - ago) : from || undefined,
  };
  const when = asOfNow();
  const { events, next }: EventPage = await read(
    "events",
    { ...asked, to: state.get("to"), order: "desc", limit: MAX_SHOWN, attrs: "" },
    { signal },
  );
  // With both ends fixed, a download has what was counted, however much later it is made.
  const query = { ...asked, to: state.get("to") ?? iso(events[0] ? Date.parse(events[0].ts) + 1 : Date.now()) };
  draw(map, "found", { type: "MultiPoint", coordinates: events.map(({ lon, lat }) => [lon, lat]) });
  offerExport(byId("search-export"), query);
  const objects = new Set(events.map(({ kind, id }) => `${kind}/${id}`)).size;
  const all = next && (await read<CellPage>("cells", { ...query, res: 3, limit: 100_000 }, { signal }));
  const found = all
    ? `${count(sum(all.cells.map((cell) => cell.count)), "event")}, of which the newest ${count(events.length)} are drawn`
    : `${count(events.length, "event")} of ${count(objects, "object")}`;
  say(byId("found"), `${found}, ${when}.`);
  // An exit is outside the shape, and so after the last event that was found.
  await showVisitors({ ...asked, to: state.get("to") }, signal).catch(
    (error) => signal.aborted || say(byId("visits-note"), error),
  );
}

export function closeSearch(): void {
  state.set({ ...NO_SHAPE, fence: null });
}

export function startSearch(map: MapLibre): void {
  for (const source of ["shape", "found"]) map.addSource(source, { type: "geojson", data: NOTHING });
  map.addLayer({ id: "shape", type: "line", source: "shape", paint: { "line-color": "#5eead4", "line-width": 2 } });
  const paint = { "circle-color": "#fff", "circle-radius": 1.2, "circle-opacity": 0.35 };
  map.addLayer({ id: "found", type: "circle", source: "found", paint }, "dots");
  byId("close-search").onclick = closeSearch;
  startRange();
  state.watch([...TOOLS, "fence"], () => {
    byId("search").hidden = !drawn() && !state.get("fence");
    say(byId("search-name"), state.get("fence") ? `Fence ${state.get("fence")}` : "Search");
    byId("search").scrollIntoView({ block: "nearest" });
  });
  byId("search-again").onclick = task([...TOOLS, ...FILTER, "fence", "edits", "from", "to"], byId("found"), (signal) =>
    search(map, signal),
  );
}
