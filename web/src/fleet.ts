// Keeps the objects in view current: as dots, or as hexagons when zoomed out or too many.
import { type Map as MapLibre, type MapMouseEvent, MercatorCoordinate } from "maplibre-gl";
import { read, token, urlOf } from "./api";
import { draw, NOTHING } from "./basemap";
import { area, boxInView, type Cells } from "./camera";
import type { Legend } from "./colouring";
import { along, css, HEAT } from "./colours";
import { byId, count, make, offer, say, sum } from "./dom";
import { DotLayer, type Dots } from "./dots";
import { FILTER, fleetFilter } from "./filter";
import type { Answer, Ask, Pick } from "./fleet-worker";
import type { Name } from "./http";
import { atMs, moment } from "./moment";
import * as state from "./state";
import { isInSight, poll } from "./tasks";

const MIN_ZOOM_FOR_DOTS = 9;
const PICK_PIXELS = 14;
const FRAME_MS = 1000;
export const REPLAY_FRAME_MS = 250;
/** After this long, dots that were too many are tried again. */
const TOO_MANY_MS = 60_000;

export class Fleet {
  private readonly worker = new Worker("assets/fleet-worker.js");
  private readonly dots: DotLayer;
  private hasDots = false;
  private tooMany = { of: "", at: 0 };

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
    // A browser has only six connections to a server, for all its tabs.
    const rest = (): void => void (isInSight() || this.worker.postMessage("rest"));
    document.addEventListener("visibilitychange", rest);
    state.watch(["tab"], rest);
    // What was drawn under another filter would be untrue if the new one fails.
    state.watch(FILTER, () => this.show(undefined, NOTHING, []));
    poll([...FILTER, "map", "area", "at", "max_age", "colour", "headings"], byId("shown"), FRAME_MS, () =>
      this.refresh(),
    );
  }

  /** Chooses the object under the pointer, or zooms in on the cell there. Returns whether there was either. */
  async click({ lngLat, point }: MapMouseEvent): Promise<boolean> {
    if (!this.hasDots) {
      const isOnCell = this.map.queryRenderedFeatures(point, { layers: ["cells"] }).length > 0;
      if (isOnCell) this.map.easeTo({ center: lngLat, zoom: this.map.getZoom() + 3 });
      return isOnCell;
    }
    const { x, y } = MercatorCoordinate.fromLngLat(lngLat);
    const within = PICK_PIXELS / (512 * 2 ** this.map.getZoom());
    const name = await this.ask<Name | null>({ x, y, within, progress: this.dots.progress() });
    if (name) state.set({ ...name, day: null });
    return name !== null;
  }

  private ask<T>(question: Ask | Pick): Promise<T> {
    const { port1, port2 } = new MessageChannel();
    this.worker.postMessage(question, [port2]);
    return new Promise((resolve) => {
      port1.onmessage = ({ data }) => {
        port1.close();
        resolve(data);
      };
    });
  }

  private async refresh(): Promise<void> {
    const asked = JSON.stringify([area(), fleetFilter(), atMs() === undefined]);
    const wereTooMany = this.tooMany.of === asked && Date.now() - this.tooMany.at < TOO_MANY_MS;
    if (this.map.getZoom() >= MIN_ZOOM_FOR_DOTS && !wereTooMany) {
      if (await this.showDots()) return;
      this.tooMany = { of: asked, at: Date.now() };
    }
    this.worker.postMessage("rest");
    await this.showCells();
  }

  private async showDots(): Promise<boolean> {
    const { x, y } = MercatorCoordinate.fromLngLat(this.map.getCenter().wrap());
    const isPast = atMs() !== undefined;
    const frame = await this.ask<Answer>({
      url: urlOf(isPast ? "latest" : "stream"),
      isPast,
      token: token(),
      query: { bbox: area(), ...fleetFilter(), ...moment() },
      box: boxInView(this.map),
      origin: [x, y],
      colourBy: state.get("colour"),
      headings: !state.get("headings"),
    });
    if (frame === "too many") return false;
    if ("error" in frame) throw new Error(frame.error);
    this.show(frame.dots, NOTHING, frame.legend, frame.hasMoved ? (isPast ? REPLAY_FRAME_MS : FRAME_MS) : 0);
    say(byId("shown"), `${count(frame.inView, "object")} in view`);
    offer("colour", frame.attributes);
    return true;
  }

  private async showCells(): Promise<void> {
    // Cells of 10 to 25 pixels: each resolution is the square root of 7 finer.
    const res = Math.min(Math.max(Math.round(this.map.getZoom() / 1.404 + 0.6), 1), 15);
    const query = { bbox: boxInView(this.map), ...fleetFilter(), ...moment() };
    const cells: Cells = await read("cells", { ...query, res, count: "latest", format: "geojson", limit: 100_000 });
    const counts = cells.features.map((cell) => cell.properties.count);
    const most = counts.reduce((a, b) => Math.max(a, b), 1);
    const heat = (objects: number): number => Math.log(1 + objects) / Math.log(1 + most);
    for (const { properties } of cells.features) properties.heat = heat(properties.count);
    const legend: Legend = [...new Set([1, most])].map((objects) => [
      `${count(objects)} a cell`,
      along(HEAT, heat(objects)),
    ]);
    this.show(undefined, cells, counts.length ? legend : []);
    say(
      byId("shown"),
      `${count(sum(counts), "object")}${cells.next ? " and more" : ""} in ${count(counts.length, "cell")}`,
    );
  }

  private show(dots: Dots | undefined, cells: GeoJSON.GeoJSON, legend: Legend, glideMs = 0): void {
    // Each new GeoJSON is cut into tiles, even an empty one.
    if (!(this.hasDots && dots)) draw(this.map, "cells", cells);
    this.hasDots = dots !== undefined;
    this.dots.show(dots ?? { origin: [0, 0], vertices: new Float32Array() }, glideMs);
    const item = ([label, colour]: Legend[number]): HTMLElement => {
      const swatch = Object.assign(make("span"), { className: "swatch" });
      swatch.style.background = css(colour);
      return make("span", swatch, label);
    };
    byId("legend").replaceChildren(...legend.map(item));
  }
}
