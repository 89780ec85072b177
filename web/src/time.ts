// Times as people read and type them. All are in UTC.

export const DAY_MS = 86_400_000;

export function iso(time: number | string): string {
  return new Date(time).toISOString();
}

/** As it is typed. */
export function plain(time: number | string): string {
  return iso(time).slice(0, 19).replace("T", " ");
}

export function utc(time: number | string): string {
  return `${plain(time)} UTC`;
}

export function clock(time: number | string): string {
  return iso(time).slice(11, 19);
}

export function asOfNow(): string {
  return `as of ${clock(Date.now())} UTC`;
}

export function duration(seconds: number): string {
  const minutes = Math.round(seconds / 60);
  if (seconds < 90) return `${Math.round(seconds)} s`;
  return minutes < 90 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** A date alone is its midnight. */
export function parseTime(text: string): number {
  const [, date, time = "00:00"] =
    /^(\d{4}-\d\d-\d\d)(?:[ T](\d\d?:\d\d(?::\d\d(?:\.\d+)?)?))? ?(?:Z|UTC)?$/.exec(text.trim()) ?? [];
  const ms = Date.parse(`${date}T${time.replace(/^\d:/, "0$&")}Z`);
  // The browser would take 31 April for 1 May.
  if (Number.isNaN(ms) || !iso(ms).startsWith(date ?? ""))
    throw new Error(`"${text}" is not a time: type it as 2026-01-26 17:30.`);
  return ms;
}
