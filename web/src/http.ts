// The HTTP API, for the page and its worker.

export type Query = Record<string, unknown>;

export interface Name {
  kind: string;
  id: string;
}

export interface Place {
  lat: number;
  lon: number;
}

export interface PositionEvent extends Name, Place {
  ts: string;
  attrs?: Record<string, unknown>;
}

export interface Page {
  next: string | null;
}

export interface EventPage extends Page {
  events: PositionEvent[];
}

export interface CellPage extends Page {
  cells: { ts: string; count: number }[];
}

export interface Status {
  events: number;
  repeats: number;
  rejected: number;
  objects: number;
  lag_ms: number;
  problem: string | null;
  kinds: string[];
  nodes: { address: string; problem: string | null; tablets: number[]; arriving: number[] }[];
  tablets: { shard: number; node: string; replicas: string[]; events: number; disk_bytes: number; lag_ms: number }[];
}

export interface Options {
  /** By default, GET without a query and POST with one. */
  method?: string;
  signal?: AbortSignal;
  /** For the whole answer. A hung server keeps its connections open, so without this a request would never end. */
  timeoutMs?: number;
}

/** A little more than the server gives a read. */
const TIMEOUT_MS = 15_000;
/** The server sends something every 15 s. */
const SILENCE_MS = 20_000;

/** The status is 0 if there was no answer. */
export class Failure extends Error {
  constructor(
    readonly status = 0,
    message = "The server does not answer.",
  ) {
    super(message);
  }
}

/** Whether the same request may succeed later. */
export function isTransient(error: unknown): boolean {
  return error instanceof Failure && (error.status === 0 || error.status >= 500);
}

export function noAnswer(): never {
  throw new Failure();
}

export async function send(url: string, token: string | null, query?: Query, options: Options = {}): Promise<Response> {
  const { method = query ? "POST" : "GET", signal, timeoutMs = TIMEOUT_MS } = options;
  const limits = [signal ?? [], Number.isFinite(timeoutMs) ? AbortSignal.timeout(timeoutMs) : []].flat();
  const headers: HeadersInit = token ? { authorization: `Bearer ${token}` } : {};
  const request = { method, headers, body: query && JSON.stringify(query), signal: AbortSignal.any(limits) };
  const response = await fetch(url, request).catch(noAnswer);
  if (response.ok) return response;
  const problem: { detail?: string } = await response.json().catch(() => ({}));
  throw new Failure(response.status, problem.detail ?? `HTTP ${response.status}`);
}

export interface ServerEvent {
  event?: string;
  data?: string;
  id?: string;
}

/** Reads server-sent events until they fail. An EventSource could send neither a token in a header nor a body. */
export async function listen(
  open: (options: Options) => Promise<Response>,
  signal: AbortSignal,
  take: (event: ServerEvent) => void,
): Promise<never> {
  const silence = new AbortController();
  const wait = (): ReturnType<typeof setTimeout> => setTimeout(() => silence.abort(), SILENCE_MS);
  let timer = wait();
  try {
    const response = await open({ signal: AbortSignal.any([signal, silence.signal]), timeoutMs: Infinity });
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = ""; ; ) {
      const text = (await reader?.read().catch(noAnswer))?.value ?? noAnswer();
      clearTimeout(timer);
      timer = wait();
      const blocks = (rest + text).split("\n\n");
      rest = blocks.pop() ?? "";
      for (const block of blocks) {
        const fields = block.split("\n").map((line) => [line.split(":", 1)[0], line.slice(line.indexOf(":") + 2)]);
        const event: ServerEvent = Object.fromEntries(fields);
        if (event.event === "reset") throw new Failure(503, JSON.parse(event.data ?? "{}").detail);
        take(event);
      }
    }
  } finally {
    clearTimeout(timer);
    silence.abort();
  }
}
