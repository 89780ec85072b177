// The moment that the map shows: the present, or one in the past.
import type { Query } from "./http";
import * as state from "./state";
import { iso } from "./time";

export const USUAL_MAX_AGE = "5m";

export function atMs(): number | undefined {
  const parsed = Date.parse(state.get("at") ?? "");
  return Number.isNaN(parsed) ? undefined : parsed;
}

export function maxAge(): string {
  return state.get("max_age") ?? USUAL_MAX_AGE;
}

/** The parameters that ask for the moment shown. */
export function moment(): Query {
  const at = atMs();
  return at === undefined ? {} : { at: iso(at), max_age: maxAge() };
}

/** The change of state that shows this time. A link then has all that decides what it shows. */
export function at(time: number | string): { at: string; max_age: string } {
  return { at: iso(time), max_age: maxAge() };
}

export function goLive(): void {
  state.set({ at: null, max_age: null, window: null, playing: null });
}
