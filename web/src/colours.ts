const PALETTE = [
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
/** The same for dots, none of which may be as dark as the map. */
export const SCALE = ["#3b82f6", "#2dd4bf", "#fde047", "#f97316", "#ef4444"];

/** Red, green and blue, from 0 to 255. */
export type Colour = number[];

export const GREY: Colour = [100, 116, 139];

function channels(colour: string): Colour {
  return [1, 3, 5].map((at) => Number.parseInt(colour.slice(at, at + 2), 16));
}

export function css(colour: Colour): string {
  return `rgb(${colour})`;
}

/** Past the palette, each is a golden angle further round the hues, so no two are the same. */
export function nthColour(number: number): Colour {
  const listed = PALETTE[number];
  return listed
    ? channels(listed)
    : [0, 2.09, 4.19].map((phase) => Math.round(150 + 100 * Math.cos(2.4 * number + phase)));
}

/** `share` runs from 0 to 1. */
export function along(ramp: string[], share: number): Colour {
  const place = Math.min(Math.max(share, 0), 0.999) * (ramp.length - 1);
  const [low = [], high = []] = ramp.slice(Math.floor(place)).map(channels);
  return low.map((value, index) => Math.round(value + ((high[index] ?? 0) - value) * (place % 1)));
}
