// A read as a `curl` command, and as a file.
import { request, token, urlOf } from "./api";
import { button, make, say } from "./dom";
import type { Query } from "./http";

const MAX_BYTES = 200_000_000;

export function curl(route: string, body: string): string {
  const quoted = (text: string): string => `'${text.replaceAll("'", "'\\''")}'`;
  const authorization = token() ? ' -H "Authorization: Bearer $HEXWAKE_TOKEN"' : "";
  return `curl ${quoted(urlOf(route))}${authorization} -d ${quoted(body)}`;
}

/** Follows every page. The pages are joined as text, so that attributes keep their spelling. */
async function wholeAnswer(query: Query, format: "csv" | "geojson"): Promise<Blob> {
  const parts: string[] = [];
  for (let cursor: string | null = null, bytes = 0; parts.length === 0 || cursor; ) {
    const response = await request("events", { ...query, format, limit: 50_000, cursor });
    const text = await response.text();
    cursor = response.headers.get("hexwake-next");
    bytes += text.length;
    if (bytes > MAX_BYTES) throw new Error("This is over 200 MB: narrow it, or use hexwake export.");
    if (format === "csv") parts.push(parts.length === 0 ? text : text.slice(text.indexOf("\n") + 1));
    else parts.push(text.slice(text.indexOf("[") + 1, text.lastIndexOf('],"next":')));
  }
  return new Blob(
    format === "csv" ? parts : ['{"type":"FeatureCollection","features":[', parts.filter(Boolean).join(), "]}\n"],
  );
}

/** Fills `holder` with the command for a read of events, and buttons that download it. */
export function offerExport(holder: HTMLElement, query: Query): void {
  const outcome = make("p");
  const download = async (format: "csv" | "geojson"): Promise<void> => {
    say(outcome, "Downloading…");
    const href = URL.createObjectURL(await wholeAnswer(query, format));
    Object.assign(make("a"), { href, download: `hexwake.${format}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    say(outcome, "");
  };
  const offer = (label: string, format: "csv" | "geojson"): HTMLElement =>
    button(label, () => download(format).catch((error) => say(outcome, error)));
  const buttons = Object.assign(make("div", offer("GeoJSON", "geojson"), offer("CSV", "csv")), { className: "row" });
  holder.replaceChildren(make("pre", curl("events", JSON.stringify(query))), buttons, outcome);
}
