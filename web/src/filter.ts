// Which objects are shown, and how.
import { bind, byId } from "./dom";
import type { Query } from "./http";
import * as state from "./state";

export const FILTER: state.Key[] = ["only", "where"];

export function fleetFilter(): Query {
  return { kind: state.get("only"), where: state.get("where") };
}

export function startFilter(): void {
  bind("only", "only");
  bind("where", "where");
  bind("colour", "colour");
  const headings = byId<HTMLInputElement>("headings");
  headings.onchange = () => state.set({ headings: headings.checked ? null : "off" });
  state.watch(["headings"], () => {
    headings.checked = !state.get("headings");
  });
  // A filter that came in a link must not hide objects unseen.
  state.watch(FILTER, () => {
    byId<HTMLDetailsElement>("filter").open ||= FILTER.some(state.get);
  });
}
