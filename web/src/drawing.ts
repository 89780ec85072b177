// Draws a shape by clicks, which works the same with a finger.
import type { LngLat, Map as MapLibre, MapMouseEvent } from "maplibre-gl";
import { draw, NOTHING } from "./basemap";
import { byId, setPressed } from "./dom";
import { outline, spell, TOOLS, type Tool } from "./shapes";
import * as view from "./view";

const HINTS: Record<Tool, string> = {
  circle: "Click the centre, then the edge.",
  box: "Click two opposite corners.",
  polygon: "Click each corner, then the first one again.",
};

export class Drawing {
  private tool: Tool | undefined;
  private clicks: LngLat[] = [];

  constructor(private readonly map: MapLibre) {
    map.addSource("sketch", { type: "geojson", data: NOTHING });
    map.addLayer({
      id: "sketch",
      type: "line",
      source: "sketch",
      paint: { "line-color": "#fff", "line-dasharray": [2, 2] },
    });
    map.addLayer({
      id: "start",
      type: "circle",
      source: "sketch",
      filter: ["==", "$type", "Point"],
      paint: { "circle-color": "#fff" },
    });
    map.doubleClickZoom.disable();
    for (const tool of TOOLS) byId(`draw-${tool}`).onclick = () => this.choose(tool === this.tool ? undefined : tool);
    addEventListener("keydown", ({ key }) => key === "Escape" && this.choose(undefined));
    map.on("mousemove", ({ lngLat }) => this.sketch(lngLat));
  }

  /** Returns whether the click was part of a shape. */
  click({ lngLat, point }: MapMouseEvent): boolean {
    const { tool, clicks } = this;
    if (!tool) return false;
    const closes =
      clicks.length > 2 && [clicks[0], clicks.at(-1)].some((end) => end && this.map.project(end).dist(point) < 14);
    if (!closes) clicks.push(lngLat);
    this.sketch(lngLat);
    if (closes || (tool !== "polygon" && clicks.length === 2)) {
      view.set({ circle: null, box: null, polygon: null, [tool]: spell(tool, clicks) });
      this.choose(undefined);
    }
    return true;
  }

  private choose(tool: Tool | undefined): void {
    [this.tool, this.clicks] = [tool, []];
    for (const other of TOOLS) setPressed(`draw-${other}`, other === tool);
    Object.assign(byId("hint"), { hidden: !tool, textContent: tool && HINTS[tool] });
    this.map.getCanvas().style.cursor = tool ? "crosshair" : "";
    draw(this.map, "sketch", NOTHING);
  }

  private sketch(pointer: LngLat): void {
    const { tool, clicks } = this;
    if (!tool || !clicks[0]) return;
    const geometries: GeoJSON.Geometry[] = [
      { type: "LineString", coordinates: outline(tool, spell(tool, [...clicks, pointer])) },
      { type: "Point", coordinates: clicks[0].toArray() },
    ];
    draw(this.map, "sketch", { type: "GeometryCollection", geometries });
  }
}
