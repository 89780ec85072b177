// Which colour each object gets, and the legend that says so.
import { along, type Colour, GREY, nthColour, SCALE } from "./colours";
import type { PositionEvent } from "./http";

/** More could not be told apart. Every kind has its own all the same. */
const MAX_VALUES = 12;

export type Legend = [label: string, colour: Colour][];

export interface Colouring {
  of(event: PositionEvent): Colour;
  legend: Legend;
}

/** A kind or a value keeps its colour while others come and go. */
const kinds = new Map<string, Colour>();
let values = { of: "", colours: new Map<string, Colour>() };

function categories(labels: Set<string>, known: Map<string, Colour>, most: number): Legend {
  const sorted = [...labels].sort();
  for (const label of sorted) if (!known.has(label) && known.size < most) known.set(label, nthColour(known.size));
  return sorted.filter((label) => known.has(label)).map((label) => [label, known.get(label) ?? GREY]);
}

export function byKind(events: PositionEvent[]): Colouring {
  const legend = categories(new Set(events.map(({ kind }) => kind)), kinds, Infinity);
  return { of: ({ kind }) => kinds.get(kind) ?? GREY, legend };
}

export function byAttribute(events: PositionEvent[], name: string): Colouring {
  const attributeOf = (event: PositionEvent): unknown => event.attrs?.[name] ?? null;
  const present = events.map(attributeOf).filter((value) => value !== null);
  const missing: Legend = present.length < events.length ? [[`no ${name}`, GREY]] : [];
  if (present.length > 0 && present.every((value) => typeof value === "number")) {
    const [least, most] = [present.reduce((a, b) => Math.min(a, b)), present.reduce((a, b) => Math.max(a, b))];
    const shades = Array.from({ length: 65 }, (_, step) => along(SCALE, step / 64));
    const colour = (value: number): Colour => shades[Math.round((64 * (value - least)) / (most - least || 1))] ?? GREY;
    const marks = new Set([least, Number(((least + most) / 2).toPrecision(12)), most]);
    return {
      of: (event) => (attributeOf(event) === null ? GREY : colour(Number(attributeOf(event)))),
      legend: [...Array.from(marks, (value): Legend[number] => [String(value), colour(value)]), ...missing],
    };
  }
  if (values.of !== name) values = { of: name, colours: new Map() };
  const label = (value: unknown): string => (typeof value === "string" ? value : JSON.stringify(value));
  const labels = new Set(present.map(label));
  const legend = categories(labels, values.colours, MAX_VALUES);
  const others: Legend = legend.length < labels.size ? [[`${labels.size - legend.length} others`, GREY]] : [];
  return {
    of: (event) => (attributeOf(event) === null ? GREY : (values.colours.get(label(attributeOf(event))) ?? GREY)),
    legend: [...legend, ...others, ...missing],
  };
}
