import type { Map as MapLibre } from "maplibre-gl";
import { startAlerts } from "./alerts";
import { createMap } from "./basemap";
import { openOnFleet, showFleet, startCamera } from "./camera";
import { startDay } from "./day";
import { byId, say, setPressed } from "./dom";
import { Drawing } from "./drawing";
import { clickFence, startFences } from "./fences";
import { startFilter } from "./filter";
import { startFind } from "./find";
import { Fleet } from "./fleet";
import { startKeys } from "./keys";
import { chosen, closeObject, startObject } from "./object";
import { startReplay } from "./replay";
import { closeSearch, startSearch } from "./search";
import * as state from "./state";
import { watchStatus } from "./status";
import { sleep, task } from "./tasks";
import { startTimeline } from "./timeline";

function startTabs(): void {
  byId("show-map").onclick = () => state.set({ tab: null });
  byId("show-keys").onclick = () => state.set({ tab: "keys" });
  state.watch(["tab"], () => {
    for (const tab of ["map", "keys"]) {
      const open = (tab === "keys") === (state.get("tab") === "keys");
      byId(`${tab}-view`).hidden = !open;
      setPressed(`show-${tab}`, open);
    }
  });
}

function startMap(map: MapLibre): void {
  startCamera(map);
  const [fleet, drawing] = [new Fleet(map), new Drawing(map)];
  for (const start of [startFences, startSearch, startObject, startDay]) start(map);
  for (const start of [startFilter, startFind, startTimeline, startReplay, startAlerts]) start();
  map.on("click", async (event) => drawing.click(event) || (await fleet.click(event)) || clickFence(map, event));
  addEventListener("keydown", ({ key }) => {
    if (key !== "Escape" || document.querySelector("dialog[open]") || drawing.cancel()) return;
    if (chosen()) closeObject();
    else closeSearch();
  });
  byId("show-all").onclick = async () => {
    state.set({ follow: null });
    const hasAny = await showFleet(map, 1).catch((error: Error) => error);
    say(byId("find-note"), hasAny === true ? "" : hasAny || "No object passes the filter at this moment.");
  };
  // Until someone chooses a place or an object, it waits for objects to open on.
  task(["map", "id", "tab"], byId("shown"), async (signal) => {
    const isUnplaced = (): boolean => !signal.aborted && !state.get("map") && !state.get("id") && !state.get("tab");
    while (isUnplaced() && !(await openOnFleet(map, signal))) await sleep(1000);
  });
}

startTabs();
startKeys();
void watchStatus();
// Without WebGL there is no map, but the figures and the keys still work.
createMap().then(startMap, () =>
  say(byId("shown"), new Error("The map needs WebGL, which this browser does not offer.")),
);
