import { createMap } from "./basemap";
import { byId, say, setPressed } from "./dom";
import { Drawing } from "./drawing";
import { Fleet, openOnData } from "./fleet";
import type { Status } from "./http";
import { startKeys } from "./keys";
import { startObject } from "./object";
import { startSearch } from "./search";
import { watchStatus } from "./status";
import { noteSpan, startTimeline } from "./timeline";
import * as view from "./view";

function startTabs(): void {
  byId("show-map").onclick = () => view.set({ tab: null });
  byId("show-keys").onclick = () => view.set({ tab: "keys" });
  view.watch(["tab"], () => {
    for (const tab of ["map", "keys"]) {
      const open = (tab === "keys") === (view.get("tab") === "keys");
      byId(`${tab}-view`).hidden = !open;
      setPressed(`show-${tab}`, open);
    }
  });
}

/** Returns what the map does with each status. */
async function startMap(): Promise<(status: Status) => Promise<void>> {
  const map = await createMap();
  const [fleet, drawing] = [new Fleet(map), new Drawing(map)];
  startSearch(map);
  startObject(map);
  map.on("click", async (event) => {
    if (drawing.click(event)) return;
    const name = await fleet.pick(event.lngLat);
    if (name) view.set(name);
    else if (map.queryRenderedFeatures(event.point, { layers: ["cells"] }).length)
      map.easeTo({ center: event.lngLat, zoom: map.getZoom() + 3 });
  });
  return async (status) => {
    fleet.noteStatus(status);
    if (status.objects > 0 && !view.get("map") && view.get("tab") !== "keys") await openOnData(map, status);
  };
}

startTabs();
startKeys();
startTimeline();
// Without WebGL there is no map, but the figures and the keys still work.
const mapHears = startMap().catch(() =>
  say(byId("shown"), new Error("The map needs WebGL, which this browser does not offer.")),
);
void watchStatus(async (status) => {
  noteSpan(status);
  await (await mapHears)?.(status);
});
