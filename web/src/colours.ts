export const PALETTE = [
  "#38bdf8",
  "#fb7185",
  "#a3e635",
  "#fbbf24",
  "#c084fc",
  "#2dd4bf",
  "#fb923c",
  "#f0abfc",
  "#e2e8f0",
  "#818cf8",
];

/** From cold to hot. */
export const HEAT = ["#1e1b4b", "#5b21b6", "#c026d3", "#f97316", "#fef08a"];

export function channels(colour: string): number[] {
  return [1, 3, 5].map((at) => Number.parseInt(colour.slice(at, at + 2), 16));
}

/** `share` runs from 0 to 1. */
export function heatColour(share: number): string {
  const place = Math.min(Math.max(share, 0), 0.999) * (HEAT.length - 1);
  const [low = [], high = []] = HEAT.slice(Math.floor(place)).map(channels);
  return `rgb(${low.map((value, index) => Math.round(value + ((high[index] ?? 0) - value) * (place % 1)))})`;
}
