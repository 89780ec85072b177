// The HTTP API, for the page and its worker.

export type Query = Record<string, unknown>;

export interface Name {
  kind: string;
  id: string;
}

export interface PositionEvent extends Name {
  lat: number;
  lon: number;
  ts: string;
  attrs?: Record<string, unknown>;
}

export interface EventPage {
  events: PositionEvent[];
  next: string | null;
}

export interface Status {
  events: number;
  repeats: number;
  rejected: number;
  objects: number;
  lag_ms: number;
  problem: string | null;
  first_ts: string | null;
  last_ts: string | null;
  kinds: string[];
  nodes: { address: string; problem: string | null; tablets: number[]; arriving: number[] }[];
  tablets: { shard: number; node: string; replicas: string[]; events: number; disk_bytes: number; lag_ms: number }[];
}

export class Unauthorized extends Error {}

export async function send(url: string, token: string | null, query?: Query): Promise<Response> {
  const headers: HeadersInit = token ? { authorization: `Bearer ${token}` } : {};
  const body = query && { method: "POST", body: JSON.stringify(query) };
  const response = await fetch(url, { headers, ...body }).catch(() => {
    throw new Error("The server does not answer.");
  });
  if (response.ok) return response;
  const problem: { detail?: string } = await response.json().catch(() => ({}));
  throw new (response.status === 401 ? Unauthorized : Error)(problem.detail ?? `HTTP ${response.status}`);
}
