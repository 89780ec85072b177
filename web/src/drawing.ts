// Draws a shape by clicks, which works the same with a finger.
import type { LngLat, Map as MapLibre, MapMouseEvent } from "maplibre-gl";
import { draw, NOTHING } from "./basemap";
import { byId, setPressed } from "./dom";
import { NO_SHAPE, outline, serialise, TOOLS, type Tool } from "./shapes";
import * as state from "./state";

const HINTS: Record<Tool, string> = {
  circle: "Click the centre, then the edge.",
  box: "Click two opposite corners.",
  polygon: "Click each corner, then the first one again.",
};

export class Drawing {
  private tool: Tool | undefined;
  private clicks: LngLat[] = [];
  private ended = -Infinity;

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
    map.on("mousemove", ({ lngLat }) => this.sketch(lngLat));
  }

  /** Returns whether the click was part of a shape. */
  click({ lngLat, point }: MapMouseEvent): boolean {
    const { tool, clicks } = this;
    // A double click that ends a shape must not also choose an object.
    if (!tool) return performance.now() - this.ended < 500;
    const closes =
      clicks.length > 2 && [clicks[0], clicks.at(-1)].some((end) => end && this.map.project(end).dist(point) < 14);
    // The second click of a double one would make a shape without an area.
    if (!closes && clicks.some((click) => this.map.project(click).dist(point) < 5)) return true;
    if (!closes) clicks.push(lngLat);
    this.sketch(lngLat);
    if (closes || (tool !== "polygon" && clicks.length === 2)) {
      state.set({ ...NO_SHAPE, [tool]: serialise(tool, clicks) });
      this.choose(undefined);
      this.ended = performance.now();
    }
    return true;
  }

  /** Returns whether a shape was being drawn. */
  cancel(): boolean {
    const wasDrawing = this.tool !== undefined;
    this.choose(undefined);
    return wasDrawing;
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
      { type: "LineString", coordinates: outline(tool, serialise(tool, [...clicks, pointer])) },
      { type: "Point", coordinates: clicks[0].toArray() },
    ];
    draw(this.map, "sketch", { type: "GeometryCollection", geometries });
  }
}
