// A picture of the load on ranges of row keys over time.
import { along, css, HEAT } from "./colours";
import { byId, count, make, say, sum } from "./dom";
import { clock, utc } from "./time";

/** A range is hot if it has this many times the mean load of the other busy ones. */
export const HOT = 8;
/** The steps that the table and the hot spots are about, as the server's names are. */
export const RECENT = 6;

export interface Row {
  label: string;
  values: number[];
}

/** `bands` name equal parts of the rows, from the top. */
export function paint(space: string, rows: Row[], bands: string[], times: string[], stepMs: number): void {
  const [canvas, detail] = [byId<HTMLCanvasElement>(`${space}-heat`), byId(`${space}-detail`)];
  // The steps from before the first load are left out.
  const firstBusy = times.findIndex((_, x) => rows.some((row) => row.values[x]));
  const start = Math.min(Math.max(firstBusy, 0), times.length - RECENT);
  [canvas.width, canvas.height] = [times.length - start, Math.max(rows.length, 1)];
  const busy = rows.flatMap((row) => row.values).filter(Boolean);
  const most = busy.reduce((a, b) => Math.max(a, b), 0);
  // An even load stays dark, however high it is.
  const top = Math.max(most, (2 * HOT * (sum(busy) - most)) / Math.max(busy.length - 1, 1), 1);
  const context = canvas.getContext("2d") as CanvasRenderingContext2D;
  for (const [y, row] of rows.entries()) {
    for (const [x, value] of row.values.entries()) {
      context.fillStyle = value ? css(along(HEAT, Math.sqrt(value / top))) : "transparent";
      context.fillRect(x - start, y, 1, 1);
    }
  }
  const startMs = Date.parse(times[start] ?? "");
  byId(`${space}-times`).replaceChildren(
    ...[0, 0.5, 1].map((share) => make("span", clock(startMs + share * canvas.width * stepMs))),
  );
  byId(`${space}-bands`).replaceChildren(...bands.map((band) => make("span", band)));

  const rate = (events: number): string => `${((events * 1000) / stepMs).toLocaleString("en-US")} events/s`;
  const summary = `The busiest of ${count(rows.length, "range")} had ${rate(most)}. Point at a range for its figures.`;
  if (!canvas.matches(":hover")) say(detail, summary);
  canvas.onpointermove = ({ offsetX, offsetY }) => {
    const row = rows[Math.floor((offsetY / canvas.clientHeight) * rows.length)];
    const x = start + Math.floor((offsetX / canvas.clientWidth) * canvas.width);
    const time = times[x];
    say(detail, row && time ? `${row.label}, ${utc(time)}: ${rate(row.values[x] ?? 0)}` : summary);
  };
}
