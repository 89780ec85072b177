// Where the map looks.
import { LngLatBounds, type Map as MapLibre } from "maplibre-gl";
import { read } from "./api";
import { sum } from "./dom";
import { fleetFilter } from "./filter";
import type { EventPage, Page, Place } from "./http";
import { moment } from "./moment";
import * as state from "./state";

const CLOSE_ZOOM = 14;

export type Cells = GeoJSON.FeatureCollection<GeoJSON.Polygon, { count: number; heat?: number }> & Page;

/** West, south, east and north of the view, with a margin of this share of its size on each side. */
export function boxInView(map: MapLibre, margin = 0): number[] {
  const [[west = 0, south = 0], [east = 0, north = 0]] = map.getBounds().toArray();
  const [across, up] = [margin * (east - west), margin * (north - south)];
  const wrap = (lon: number): number => lon - 360 * Math.round(lon / 360);
  const [left, right] = east - west + 2 * across >= 360 ? [-180, 180] : [wrap(west - across), wrap(east + across)];
  return [left, Math.max(south - up, -90), right, Math.min(north + up, 90)];
}

export function area(): number[] | undefined {
  return state.get("area")?.split(",").map(Number);
}

export function fit(map: MapLibre, positions: GeoJSON.Position[]): void {
  const bounds = new LngLatBounds();
  for (const [lon = 0, lat = 0] of positions) bounds.extend([lon, Math.min(Math.max(lat, -85), 85)]);
  map.resize();
  const padding = Math.min(map.getContainer().clientWidth, map.getContainer().clientHeight) / 10;
  if (!bounds.isEmpty()) map.fitBounds(bounds, { padding, maxZoom: CLOSE_ZOOM, animate: false });
}

/** As a value of the state's `map`. */
export function closeTo({ lat, lon }: Place): string {
  return `${CLOSE_ZOOM + 1}/${lat}/${lon}`;
}

/** Moves the camera to the densest cells that hold this share of the objects. Returns false if there are none. */
export async function showFleet(map: MapLibre, share: number, signal?: AbortSignal): Promise<boolean> {
  const query = { ...fleetFilter(), ...moment(), count: "latest", format: "geojson", limit: 100_000 };
  let cells: Cells = await read("cells", { ...query, res: 2 }, { signal });
  if (cells.features.length <= 4) cells = await read("cells", { ...query, res: 7 }, { signal });
  let left = share * sum(cells.features.map((cell) => cell.properties.count));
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
  return crowded.length > 0;
}

/** A few strays must not push the crowd out of sight, and a live crowd is seen to move only from close by. */
export async function openOnFleet(map: MapLibre, signal: AbortSignal): Promise<boolean> {
  const recent: EventPage = await read("latest", { ...fleetFilter(), max_age: "1m", fields: "keys" }, { signal });
  return showFleet(map, recent.next ? 0.25 : 0.95, signal);
}

export function startCamera(map: MapLibre): void {
  const serialise = (): string => {
    const { lat, lng } = map.getCenter().wrap();
    return `${map.getZoom().toFixed(2)}/${lat.toFixed(6)}/${lng.toFixed(6)}`;
  };
  let around = { bounds: new LngLatBounds(), zoom: Number.NaN };
  const keepArea = (): void => {
    const [view, zoom] = [map.getBounds(), map.getZoom()];
    const corners = [view.getSouthWest(), view.getNorthEast()];
    if (Math.abs(zoom - around.zoom) < 1 && corners.every((corner) => around.bounds.contains(corner))) return;
    const box = boxInView(map, 0.25);
    around = { bounds: new LngLatBounds(box as [number, number, number, number]), zoom };
    state.set({ area: box.join() });
  };
  // A change of size ends a move too, and must not count as having chosen a place.
  let last = serialise();
  map.on("moveend", () => {
    keepArea();
    if (serialise() === last) return;
    last = serialise();
    state.set({ map: last });
  });
  state.watch(["map"], () => {
    const [zoom = Number.NaN, lat = Number.NaN, lon = Number.NaN] = state.get("map")?.split("/").map(Number) ?? [];
    if (state.get("map") !== last && Number.isFinite(zoom + lon) && Math.abs(lat) <= 90)
      map.jumpTo({ zoom, center: [lon, lat] });
  });
  keepArea();
}
