// Fetches and parses the objects in view, which for 50,000 would hold up the page's frames.
import { PALETTE } from "./colours";
import type { Dots } from "./dots";
import { type EventPage, type Name, type Query, send } from "./http";

export interface Load {
  url: string;
  token: string | null;
  query: Query;
  origin: [number, number];
  kinds: string[];
}

export interface Pick {
  x: number;
  y: number;
  within: number;
  progress: number;
}

/** `dots` is null if more objects are in view than were asked for. */
export type Loaded = { dots: Dots | null; moved: boolean; kinds: string[] } | { error: string };

let shown = new Map<string, Name & { from: [number, number]; to: [number, number] }>();

function wrap(x: number): number {
  return x - Math.round(x);
}

async function load({ url, token, query, origin, kinds }: Load): Promise<Loaded> {
  const page: EventPage = await (await send(url, token, query)).json();
  const [before, seen, vertices] = [shown, new Set<string>(), new Float32Array(page.events.length * 5)];
  const colours = new Map(kinds.map((kind, number) => [kind, number % PALETTE.length]));
  let moved = false;
  shown = new Map();
  if (page.next) return { dots: null, moved, kinds: [] };
  page.events.forEach(({ kind, id, lat, lon }, index) => {
    const to: [number, number] = [(lon + 180) / 360, 0.5 - Math.asinh(Math.tan((lat * Math.PI) / 180)) / (2 * Math.PI)];
    const from = before.get(`${kind}/${id}`)?.to ?? to;
    moved ||= from[0] !== to[0] || from[1] !== to[1];
    shown.set(`${kind}/${id}`, { kind, id, from, to });
    seen.add(kind);
    vertices.set(
      [
        wrap(from[0] - origin[0]),
        from[1] - origin[1],
        wrap(to[0] - origin[0]),
        to[1] - origin[1],
        colours.get(kind) ?? 0,
      ],
      index * 5,
    );
  });
  return { dots: { origin, vertices }, moved, kinds: [...seen] };
}

function pick({ x, y, within, progress }: Pick): Name | null {
  let [nearest, least]: [Name | null, number] = [null, within];
  for (const { kind, id, from, to } of shown.values()) {
    const distance = Math.hypot(
      wrap(from[0] + wrap(to[0] - from[0]) * progress - x),
      from[1] + (to[1] - from[1]) * progress - y,
    );
    if (distance < least) [nearest, least] = [{ kind, id }, distance];
  }
  return nearest;
}

self.onmessage = async ({ data, ports }: MessageEvent<Load | Pick>) => {
  ports[0]?.postMessage(
    "url" in data ? await load(data).catch((error: Error) => ({ error: error.message })) : pick(data),
  );
};
