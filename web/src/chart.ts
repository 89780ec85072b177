// One numeric attribute over time.
import { byId, say } from "./dom";
import type { PositionEvent } from "./http";
import { clock } from "./time";

/** As on a path, no line joins events that are further apart. */
const MAX_GAP_MS = 600_000;

export function numericNames(events: PositionEvent[]): string[] {
  const names = new Set<string>();
  for (const { attrs = {} } of events) for (const name in attrs) if (typeof attrs[name] === "number") names.add(name);
  return [...names].sort();
}

export function drawChart(events: PositionEvent[], name: string): void {
  const points = events.flatMap(({ ts, attrs }) => {
    const value = attrs?.[name];
    return typeof value === "number" ? [{ ms: Date.parse(ts), value }] : [];
  });
  const [first, last] = [points[0], points.at(-1)];
  byId("chart").hidden = !first;
  if (!first || !last) return;
  const least = points.reduce((low, { value }) => Math.min(low, value), Infinity);
  const most = points.reduce((high, { value }) => Math.max(high, value), -Infinity);
  const steps = points.map(({ ms, value }, index) => {
    const place = `${((300 * (ms - first.ms)) / (last.ms - first.ms || 1)).toFixed(1)},${(58 - (56 * (value - least)) / (most - least || 1)).toFixed(1)}`;
    return ms - (points[index - 1]?.ms ?? -Infinity) > MAX_GAP_MS ? `M${place}h0.1` : `L${place}`;
  });
  byId<SVGPathElement>("chart-line").setAttribute("d", steps.join(""));
  say(byId("chart-from"), clock(first.ms));
  say(byId("chart-range"), `${least} to ${most}`);
  say(byId("chart-to"), clock(last.ms));
}
