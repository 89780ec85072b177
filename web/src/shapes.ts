// A search's shape: its form in the URL, its parameters and its outline.
import { LngLat } from "maplibre-gl";
import type { Query } from "./http";
import * as state from "./state";

export const TOOLS = ["circle", "box", "polygon"] as const;
export type Tool = (typeof TOOLS)[number];

const EARTH_RADIUS_M = 6_371_008.8;
const RADIANS = Math.PI / 180;

type Corner = [number, number];

/** The shape that has been drawn, if any. */
export function drawn(): [Tool, string] | undefined {
  const tool = TOOLS.find((tool) => state.get(tool));
  return tool && [tool, state.get(tool) ?? ""];
}

export const NO_SHAPE = { circle: null, box: null, polygon: null };

/** Longitudes run on past 180, so that a shape across the antimeridian stays in one piece. */
export function serialise(tool: Tool, clicks: LngLat[]): string {
  const [first, second] = clicks;
  const numbers = clicks.flatMap((click) => click.toArray());
  if (tool === "circle" && first && second) numbers.splice(2, 2, Math.round(first.distanceTo(second)));
  return numbers.map((number) => Number(number.toFixed(6))).join();
}

export function outline(tool: Tool, text: string): Corner[] {
  const numbers = text.split(",").map(Number);
  const [a = 0, b = 0, c = 0, d = 0] = numbers;
  if (tool === "box")
    return [
      [a, b],
      [c, b],
      [c, d],
      [a, d],
      [a, b],
    ];
  if (tool === "polygon")
    return [...numbers, a, b].flatMap((lon, at, all): Corner[] => (at % 2 ? [] : [[lon, all[at + 1] ?? 0]]));
  const [lat, arc] = [b * RADIANS, c / EARTH_RADIUS_M];
  return Array.from({ length: 97 }, (_, step): Corner => {
    const bearing = (step * Math.PI) / 48;
    const sine = Math.sin(lat) * Math.cos(arc) + Math.cos(lat) * Math.sin(arc) * Math.cos(bearing);
    const east = Math.atan2(Math.sin(bearing) * Math.sin(arc) * Math.cos(lat), Math.cos(arc) - Math.sin(lat) * sine);
    return [a + east / RADIANS, Math.asin(sine) / RADIANS];
  });
}

/** The part of a closed ring that is on one side of a meridian. */
function clip(ring: Corner[], meridian: number, side: number): Corner[] {
  const kept = ring.slice(1).flatMap(([lon, lat], at): Corner[] => {
    const [fromLon, fromLat] = ring[at] ?? [lon, lat];
    const crossing: Corner[] =
      (fromLon - meridian) * (lon - meridian) < 0
        ? [[meridian, fromLat + ((lat - fromLat) * (meridian - fromLon)) / (lon - fromLon)]]
        : [];
    return (lon - meridian) * side >= 0 ? [...crossing, [lon, lat]] : crossing;
  });
  return [...kept.slice(-1), ...kept];
}

export function parameters(tool: Tool, text: string): Query {
  const [a = 0, b = 0, c = 0, d = 0] = text.split(",").map(Number);
  const wrap = (lon: number): number => Number(new LngLat(lon, 0).wrap().lng.toFixed(6));
  if (tool === "circle") return { lat: b, lon: wrap(a), radius: c };
  if (tool === "box") {
    const [west, east] = Math.abs(c - a) >= 360 ? [-180, 180] : [wrap(Math.min(a, c)), wrap(Math.max(a, c))];
    return { bbox: [west, Math.min(b, d), east, Math.max(b, d)] };
  }
  const parts = [-360, 0, 360].map((shift) =>
    clip(clip(outline(tool, text), shift - 180, 1), shift + 180, -1).map(([lon, lat]) => [
      Number((lon - shift).toFixed(6)),
      lat,
    ]),
  );
  return {
    polygon: { type: "MultiPolygon", coordinates: parts.filter((ring) => ring.length > 3).map((ring) => [ring]) },
  };
}
