// Holds the objects around the view, and makes frames of them. Parsing 50,000 would hold up the page's own frames.
import { byAttribute, byKind, type Legend } from "./colouring";
import type { Dots } from "./dots";
import { type EventPage, listen, type Name, noAnswer, type PositionEvent, type Query, send } from "./http";

const MAX_DOTS = 100_000;
/** More moves in a second than this are better counted by the server. */
const MAX_MOVES = 20_000;
const MAX_ATTRIBUTES = 200;
const HEADING = /^(heading|bearing|course|cog)$/i;
/** About 5 m at the equator. A shorter move may be noise, and says nothing of a heading. */
const MIN_MOVE = 5 / 40_000_000;

type Point = [number, number];

export interface Ask {
  /** Of `/v1/stream`, or with `isPast` of `/v1/latest`. */
  url: string;
  isPast: boolean;
  token: string | null;
  query: Query;
  /** West, south, east and north of what is in view. */
  box: number[];
  origin: Point;
  colourBy?: string;
  headings: boolean;
}

export interface Frame {
  dots: Dots;
  hasMoved: boolean;
  inView: number;
  legend: Legend;
  attributes: string[];
}

export interface Pick {
  x: number;
  y: number;
  within: number;
  progress: number;
}

export type Answer = Frame | { error: string } | "too many";

interface Drawn {
  from: Point;
  to: Point;
  /** In degrees, of its last move. */
  course: number;
  name: Name;
}

/** The objects of one live stream. */
class Live {
  readonly events = new Map<string, PositionEvent>();
  readonly stop = new AbortController();
  /** Settles when the first state is whole, or cannot be. */
  readonly ready: Promise<void>;
  failure?: Error;
  isTooMany = false;
  private second = { start: 0, moves: 0, busyBefore: 0 };

  constructor(
    readonly key: string,
    { url, token, query }: Ask,
  ) {
    this.ready = new Promise((resolve) => {
      let isReady = false;
      listen(
        (options) => send(url, token, query, options),
        this.stop.signal,
        ({ event, data = "{}" }) => {
          const sent: PositionEvent = JSON.parse(data);
          if (event === "position") this.events.set(keyOf(sent), sent);
          if (event === "leave") this.events.delete(keyOf(sent));
          isReady ||= event === "ready";
          if (isReady) resolve();
          this.isTooMany ||= this.events.size > MAX_DOTS || (isReady && this.isTooBusy());
          if (this.isTooMany) this.stop.abort();
        },
      ).catch((error: Error) => {
        this.failure = error;
        resolve();
      });
    });
  }

  /** Counts a move. One busy second may be an import. */
  private isTooBusy(): boolean {
    const { start, moves, busyBefore } = this.second;
    if (Date.now() - start >= 1000)
      this.second = { start: Date.now(), moves: 0, busyBefore: moves > MAX_MOVES ? busyBefore + 1 : 0 };
    this.second.moves += 1;
    return this.second.busyBefore >= 3;
  }
}

let live: Live | undefined;
let drawn = new Map<string, Drawn>();

function keyOf({ kind, id }: Name): string {
  return `${kind}/${id}`;
}

function wrap(x: number): number {
  return x - Math.round(x);
}

function endStream(): void {
  live?.stop.abort();
  live = undefined;
}

/** `null` if they are too many. */
async function objectsFor(ask: Ask): Promise<PositionEvent[] | null> {
  const key = JSON.stringify([ask.url, ask.token, ask.query]);
  if (live?.key !== key) endStream();
  if (ask.isPast) {
    const page: EventPage = await (await send(ask.url, ask.token, { ...ask.query, limit: MAX_DOTS }))
      .json()
      .catch(noAnswer);
    return page.next ? null : page.events;
  }
  live ??= new Live(key, ask);
  const stream = live;
  await stream.ready;
  if (!stream.isTooMany && !stream.failure) return [...stream.events.values()];
  endStream();
  return stream.isTooMany ? null : Promise.reject(stream.failure);
}

function place(event: PositionEvent, before?: Drawn): Drawn {
  const lat = (Math.min(Math.max(event.lat, -85), 85) * Math.PI) / 180;
  const to: Point = [(event.lon + 180) / 360, 0.5 - Math.asinh(Math.tan(lat)) / (2 * Math.PI)];
  const from = before?.to ?? to;
  const [east, north] = [wrap(to[0] - from[0]), from[1] - to[1]];
  const hasMoved = Math.hypot(east, north) > MIN_MOVE;
  const course = hasMoved ? ((Math.atan2(east, north) * 180) / Math.PI + 360) % 360 : (before?.course ?? -1);
  return { from, to, course, name: { kind: event.kind, id: event.id } };
}

/** AIS sends 511 or 360 for a heading that is not known. */
function statedHeading({ attrs = {} }: PositionEvent, names: string[]): number | undefined {
  return names
    .map((name) => attrs[name])
    .find((value): value is number => typeof value === "number" && value >= 0 && value < 360);
}

function frameOf(events: PositionEvent[], { box, origin, colourBy, headings }: Ask): Frame {
  const [west = 0, south = 0, east = 0, north = 0] = box;
  const isInView = ({ lat, lon }: PositionEvent): boolean =>
    lat >= south && lat <= north && (west <= east ? lon >= west && lon <= east : lon >= west || lon <= east);
  const names = new Set<string>();
  for (const { attrs } of events) for (const name in attrs) if (names.size < MAX_ATTRIBUTES) names.add(name);
  const [attributes, before] = [[...names].sort(), drawn];
  const headingNames = attributes.filter((name) => HEADING.test(name));
  const colouring = colourBy ? byAttribute(events, colourBy) : byKind(events);
  const vertices = new Float32Array(8 * events.length);
  let hasMoved = false;
  drawn = new Map();
  for (const [index, event] of events.entries()) {
    const now = place(event, before.get(keyOf(event)));
    drawn.set(keyOf(event), now);
    hasMoved ||= now.from[0] !== now.to[0] || now.from[1] !== now.to[1];
    const ends = [now.from, now.to].flatMap(([x, y]) => [wrap(x - origin[0]), y - origin[1]]);
    const heading = headings ? (statedHeading(event, headingNames) ?? now.course) : -1;
    vertices.set([...ends, ...colouring.of(event), heading], 8 * index);
  }
  return {
    dots: { origin, vertices },
    hasMoved,
    inView: events.filter(isInView).length,
    legend: colouring.legend,
    attributes,
  };
}

function pick({ x, y, within, progress }: Pick): Name | null {
  let [nearest, least]: [Name | null, number] = [null, within];
  for (const { name, from, to } of drawn.values()) {
    const distance = Math.hypot(
      wrap(from[0] + wrap(to[0] - from[0]) * progress - x),
      from[1] + (to[1] - from[1]) * progress - y,
    );
    if (distance < least) [nearest, least] = [name, distance];
  }
  return nearest;
}

async function answer(ask: Ask): Promise<Answer> {
  const events = await objectsFor(ask);
  return events ? frameOf(events, ask) : "too many";
}

self.onmessage = async ({ data, ports: [port] }: MessageEvent<Ask | Pick | "rest">) => {
  if (data === "rest") endStream();
  else
    port?.postMessage(
      "url" in data ? await answer(data).catch((error: Error) => ({ error: error.message })) : pick(data),
    );
};
