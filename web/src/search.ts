// The events in a shape and a range of time.
import type { Map as MapLibre } from "maplibre-gl";
import { read } from "./api";
import { draw, NOTHING } from "./basemap";
import { byId, count, say } from "./dom";
import { offerExport } from "./export";
import type { EventPage } from "./http";
import { outline, parameters, TOOLS } from "./shapes";
import * as view from "./view";

const MAX_SHOWN = 10_000;

function startRange(): void {
  const [range, from, to] = [
    byId<HTMLSelectElement>("range"),
    byId<HTMLInputElement>("from"),
    byId<HTMLInputElement>("to"),
  ];
  const instant = (input: HTMLInputElement): string | null =>
    input.value ? new Date(input.valueAsNumber).toISOString() : null;
  const change = (): void => {
    byId("custom-range").hidden = range.value !== "custom";
    view.set(range.value === "custom" ? { from: instant(from), to: instant(to) } : { from: range.value, to: null });
  };
  for (const control of [range, from, to]) control.onchange = change;
  view.watch(["from", "to"], () => {
    const [first, last] = [view.get("from") ?? "", view.get("to") ?? ""];
    if (last || (first && !first.startsWith("-")))
      [range.value, from.value, to.value] = ["custom", first.slice(0, 19), last.slice(0, 19)];
    else if (first || range.value !== "custom") range.value = first;
    byId("custom-range").hidden = range.value !== "custom";
  });
}

export function startSearch(map: MapLibre): void {
  for (const source of ["shape", "found"]) map.addSource(source, { type: "geojson", data: NOTHING });
  map.addLayer({ id: "shape", type: "line", source: "shape", paint: { "line-color": "#5eead4", "line-width": 2 } });
  map.addLayer(
    {
      id: "found",
      type: "circle",
      source: "found",
      paint: { "circle-color": "#fff", "circle-radius": 1.5, "circle-opacity": 0.6 },
    },
    "dots",
  );
  let newest = 0;
  const search = async (): Promise<void> => {
    const [tool, turn] = [TOOLS.find((tool) => view.get(tool)), ++newest];
    const text = (tool && view.get(tool)) ?? "";
    byId("search").hidden = !tool;
    draw(map, "shape", tool ? { type: "LineString", coordinates: outline(tool, text) } : NOTHING);
    draw(map, "found", NOTHING);
    if (!tool) return;
    const query = { ...parameters(tool, text), from: view.get("from") ?? undefined, to: view.get("to") ?? undefined };
    offerExport(byId("search-export"), query);
    say(byId("found"), "Searching…");
    const page = await read<EventPage>("events", { ...query, order: "desc", limit: MAX_SHOWN }).catch(
      (error: Error) => error,
    );
    if (turn !== newest) return;
    if (page instanceof Error) return say(byId("found"), page);
    draw(map, "found", { type: "MultiPoint", coordinates: page.events.map(({ lon, lat }) => [lon, lat]) });
    const objects = new Set(page.events.map(({ kind, id }) => `${kind}/${id}`)).size;
    const found = `${count(page.events.length, "event")} of ${count(objects, "object")}`;
    say(byId("found"), page.next ? `The newest ${found}. A download has them all.` : found);
  };
  byId("close-search").onclick = () => view.set({ circle: null, box: null, polygon: null });
  startRange();
  view.watch([...TOOLS, "from", "to"], () => search().catch((error) => say(byId("found"), error)));
}
