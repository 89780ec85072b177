// The map itself: bundled coastlines, and streets on request.
import { type GeoJSONSource, Map as MapLibre, NavigationControl } from "maplibre-gl";
import { feature } from "topojson-client";
import { byId, setPressed } from "./dom";

export const NOTHING: GeoJSON.FeatureCollection = { type: "FeatureCollection", features: [] };

export function draw(map: MapLibre, source: string, data: GeoJSON.GeoJSON): void {
  map.getSource<GeoJSONSource>(source)?.setData(data);
}

/** The data is on a sphere. On a plane, a ring must not jump at the antimeridian, and Antarctica needs its pole. */
function flatten(ring: GeoJSON.Position[]): GeoJSON.Position[] {
  let last = ring[0]?.[0] ?? 0;
  const first = last;
  const flat = ring.map(([lon = 0, lat = 0]) => {
    last = lon + 360 * Math.round((last - lon) / 360);
    return [last, lat];
  });
  return Math.abs(last - first) > 180 ? [...flat, [last, -90], [first, -90], ...flat.slice(0, 1)] : flat;
}

async function addLand(map: MapLibre): Promise<void> {
  const topology = await (await fetch("assets/land.json")).json();
  const land = feature(topology, topology.objects.land) as unknown as GeoJSON.FeatureCollection<GeoJSON.MultiPolygon>;
  const features = land.features
    .flatMap((part) => part.geometry.coordinates)
    .map(
      (rings): GeoJSON.Feature => ({
        type: "Feature",
        properties: {},
        geometry: { type: "Polygon", coordinates: rings.map(flatten) },
      }),
    );
  draw(map, "land", { type: "FeatureCollection", features });
}

async function addStreets(map: MapLibre): Promise<void> {
  const basemap: { tiles: string; credit: string; on: boolean } = await (await fetch("assets/basemap.json")).json();
  map.addSource("streets", {
    type: "raster",
    tiles: [basemap.tiles],
    tileSize: 256,
    maxzoom: 19,
    attribution: basemap.credit,
  });
  const paint = { "raster-brightness-max": 0.55, "raster-saturation": -0.6 };
  map.addLayer(
    { id: "streets", type: "raster", source: "streets", layout: { visibility: "none" }, paint },
    "above-ground",
  );
  // Not in the URL, so that opening a link never contacts another host.
  let on = (localStorage.getItem("streets") ?? String(basemap.on)) === "true";
  const show = (): void => {
    map.setLayoutProperty("streets", "visibility", on ? "visible" : "none");
    setPressed("streets", on);
  };
  byId("streets").onclick = () => {
    on = !on;
    localStorage.setItem("streets", String(on));
    show();
  };
  show();
}

export async function createMap(): Promise<MapLibre> {
  const map = new MapLibre({
    container: "map",
    center: [10, 25],
    zoom: 1.2,
    maxPitch: 0,
    dragRotate: false,
    attributionControl: { compact: false },
    style: {
      version: 8,
      sources: { land: { type: "geojson", data: NOTHING, maxzoom: 10, attribution: "Natural Earth" } },
      layers: [
        { id: "sea", type: "background", paint: { "background-color": "#0a1526" } },
        {
          id: "land",
          type: "fill",
          source: "land",
          paint: { "fill-color": "#1a2538", "fill-outline-color": "#3a4d70" },
        },
        { id: "above-ground", type: "background", layout: { visibility: "none" } },
      ],
    },
  });
  map.touchZoomRotate.disableRotation();
  map.keyboard.disableRotation();
  map.addControl(new NavigationControl({ showCompass: false }));
  await map.once("style.load");
  void addLand(map);
  void addStreets(map);
  return map;
}
