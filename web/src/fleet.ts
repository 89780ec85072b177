// Keeps the objects in view current: as dots, or as hexagons when zoomed out or too many.
import { type LngLat, LngLatBounds, type Map as MapLibre, MercatorCoordinate } from "maplibre-gl";
import { read, token, urlOf } from "./api";
import { draw, NOTHING } from "./basemap";
import { HEAT, PALETTE } from "./colours";
import { byId, count, make, say, sleep } from "./dom";
import { DotLayer } from "./dots";
import type { Load, Loaded, Pick } from "./fleet-worker";
import type { Name, Query, Status } from "./http";
import { moment } from "./timeline";
import * as view from "./view";

const MIN_ZOOM_FOR_DOTS = 9;
const MAX_DOTS = 100_000;
const PICK_PIXELS = 14;

type Cells = GeoJSON.FeatureCollection<GeoJSON.Polygon, { count: number; heat?: number }> & { next: string | null };

function boxInView(map: MapLibre): number[] {
  const bounds = map.getBounds();
  const [west, east] = [bounds.getSouthWest().wrap().lng, bounds.getNorthEast().wrap().lng];
  const [south, north] = [Math.max(bounds.getSouth(), -90), Math.min(bounds.getNorth(), 90)];
  return bounds.getEast() - bounds.getWest() >= 360 ? [-180, south, 180, north] : [west, south, east, north];
}

export function fit(map: MapLibre, positions: GeoJSON.Position[]): void {
  const bounds = new LngLatBounds();
  for (const [lon = 0, lat = 0] of positions) bounds.extend([lon, Math.min(Math.max(lat, -85), 85)]);
  const padding =
    innerWidth < 760
      ? { top: 0.4 * map.getContainer().clientHeight, bottom: 150, left: 20, right: 20 }
      : { top: 30, bottom: 110, left: 60, right: 60 };
  if (!bounds.isEmpty()) map.fitBounds(bounds, { padding, maxZoom: 14, animate: false });
}

/** Moves the camera to where the objects are, whenever they were last heard from. */
export async function openOnData(map: MapLibre, status: Status): Promise<void> {
  let cells: Cells = await read("cells", { res: 2, count: "latest", format: "geojson", limit: 10_000 });
  if (cells.features.length <= 4)
    cells = await read("cells", { res: 7, count: "latest", format: "geojson", limit: 100_000 });
  // A few strays must not push the crowd out of sight, and a live crowd is seen to move only from close by.
  const moving = status.objects > 1000 && Date.now() - Date.parse(status.last_ts ?? "") < 60_000;
  let left = (moving ? 0.25 : 0.95) * cells.features.reduce((sum, cell) => sum + cell.properties.count, 0);
  const crowded = cells.features
    .toSorted((a, b) => b.properties.count - a.properties.count)
    .filter((cell) => {
      left -= cell.properties.count;
      return left + cell.properties.count > 0;
    });
  fit(
    map,
    crowded.flatMap((cell) => cell.geometry.coordinates.flat()),
  );
}

export class Fleet {
  private readonly worker = new Worker("assets/fleet-worker.js");
  private readonly dots: DotLayer;
  private kinds: string[] = [];
  private wake = (): void => {};

  constructor(private readonly map: MapLibre) {
    map.addSource("cells", { type: "geojson", data: NOTHING });
    const stops = HEAT.flatMap((colour, index) => [index / (HEAT.length - 1), colour]);
    map.addLayer({
      id: "cells",
      type: "fill",
      source: "cells",
      paint: { "fill-color": ["interpolate", ["linear"], ["get", "heat"], ...stops], "fill-opacity": 0.8 },
    });
    this.dots = new DotLayer(map);
    map.addLayer(this.dots);
    map.on("moveend", () => this.wake());
    view.watch(["at", "tab"], () => this.wake());
    void this.run();
  }

  /** A kind keeps its colour when others appear. */
  noteStatus(status: Status): void {
    this.kinds = [...new Set([...this.kinds, ...status.kinds])];
  }

  pick(place: LngLat): Promise<Name | null> {
    const { x, y } = MercatorCoordinate.fromLngLat(place);
    return this.ask({ x, y, within: PICK_PIXELS / (512 * 2 ** this.map.getZoom()), progress: this.dots.progress() });
  }

  private ask<T>(question: Load | Pick): Promise<T> {
    const { port1, port2 } = new MessageChannel();
    this.worker.postMessage(question, [port2]);
    return new Promise((resolve) => {
      port1.onmessage = ({ data }) => {
        port1.close();
        resolve(data);
      };
    });
  }

  private async run(): Promise<void> {
    for (let periodMs = 1000; ; ) {
      const [started, woken] = [
        performance.now(),
        new Promise<void>((resolve) => {
          this.wake = resolve;
        }),
      ];
      if (!document.hidden && view.get("tab") !== "keys" && this.kinds.length > 0) {
        await this.refresh(view.get("at") ? 250 : periodMs).catch((error) => say(byId("shown"), error));
      }
      // A heavy view is asked for less often, so that an open tab never keeps the server busy.
      const tookMs = performance.now() - started;
      periodMs = Math.max(1000, 3 * tookMs);
      await Promise.race([sleep(periodMs - tookMs), woken]);
    }
  }

  private async refresh(glideMs: number): Promise<void> {
    const query = { bbox: boxInView(this.map), ...moment() };
    if (this.map.getZoom() < MIN_ZOOM_FOR_DOTS || !(await this.showDots(query, glideMs))) await this.showCells(query);
  }

  private async showDots(query: Query, glideMs: number): Promise<boolean> {
    const { x, y } = MercatorCoordinate.fromLngLat(this.map.getCenter().wrap());
    const load: Load = {
      url: urlOf("latest"),
      token: token(),
      query: { ...query, limit: MAX_DOTS },
      origin: [x, y],
      kinds: this.kinds,
    };
    const loaded: Loaded = await this.ask(load);
    if ("error" in loaded) throw new Error(loaded.error);
    if (!loaded.dots) return false;
    this.dots.show(loaded.dots, loaded.moved ? glideMs : 0);
    draw(this.map, "cells", NOTHING);
    say(byId("shown"), `${count(loaded.dots.vertices.length / 5, "object")} in view`);
    this.showLegend(
      loaded.kinds.slice(0, PALETTE.length).map((kind) => [kind, PALETTE[this.kinds.indexOf(kind) % PALETTE.length]]),
    );
    return true;
  }

  private async showCells(query: Query): Promise<void> {
    // Cells of 10 to 25 pixels: each resolution is the square root of 7 finer.
    const res = Math.min(Math.max(Math.round(this.map.getZoom() / 1.404 + 0.6), 1), 15);
    const cells: Cells = await read("cells", { ...query, res, count: "latest", format: "geojson", limit: 100_000 });
    const counts = cells.features.map((cell) => cell.properties.count);
    const most = counts.reduce((a, b) => Math.max(a, b), 1);
    for (const { properties } of cells.features) properties.heat = Math.log(1 + properties.count) / Math.log(1 + most);
    draw(this.map, "cells", cells);
    this.dots.show({ origin: [0, 0], vertices: new Float32Array() }, 0);
    say(
      byId("shown"),
      `${count(
        counts.reduce((a, b) => a + b, 0),
        "object",
      )}${cells.next ? " and more" : ""} in ${count(counts.length, "cell")}`,
    );
    this.showLegend([
      ["few", HEAT[1]],
      [`${count(most)} a cell`, HEAT.at(-1)],
    ]);
  }

  private showLegend(entries: [string, string | undefined][]): void {
    const entry = ([label, colour = ""]: [string, string | undefined]): HTMLElement => {
      const swatch = Object.assign(make("span"), { className: "swatch" });
      swatch.style.background = colour;
      return make("span", swatch, label);
    };
    byId("kinds").replaceChildren(...entries.map(entry));
  }
}
