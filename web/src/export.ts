// A read as a `curl` command, and as a file. Both have the whole answer.
import { request, token, urlOf } from "./api";
import { button, make, say } from "./dom";
import type { Query } from "./http";
import { sleep } from "./tasks";

const MAX_BYTES = 200_000_000;
const MAX_TIME_MS = 600_000;

/** The command, and what it needs if the server wants a token. */
export function curl(route: string, body: string): HTMLElement[] {
  const quoted = (text: string): string => `'${text.replaceAll("'", "'\\''")}'`;
  const authorization = token() ? ' -H "Authorization: Bearer $HEXWAKE_TOKEN"' : "";
  const command = make("pre", `curl ${quoted(urlOf(route))}${authorization} -d ${quoted(body)}`);
  return token()
    ? [command, make("p", "First put your token in the shell: ", make("code", "export HEXWAKE_TOKEN=…"))]
    : [command];
}

async function save(query: Query, format: string): Promise<void> {
  const reader = (await request("export", { ...query, format }, { timeoutMs: MAX_TIME_MS })).body?.getReader();
  const parts: BlobPart[] = [];
  for (let bytes = 0; ; ) {
    const part = await reader?.read().catch(() => Promise.reject(new Error("The download broke off.")));
    if (!part?.value) break;
    parts.push(part.value);
    bytes += part.value.length;
    if (bytes > MAX_BYTES) await reader?.cancel();
    if (bytes > MAX_BYTES) throw new Error("This is over 200 MB: narrow it, or use the command.");
  }
  const href = URL.createObjectURL(new Blob(parts));
  Object.assign(make("a"), { href, download: `hexwake.${format}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** Fills `holder` with buttons that download a read of events, and with its command. */
export function offerExport(holder: HTMLElement, query: Query): void {
  const outcome = make("p");
  const offer = (label: string): HTMLElement => {
    let isBusy = false;
    return button(label, async () => {
      if (isBusy) return;
      isBusy = true;
      say(outcome, "Downloading…");
      // The pause outlasts a double click.
      const [result] = await Promise.all([save(query, label.toLowerCase()).catch((error) => error), sleep(600)]);
      say(outcome, result ?? "");
      isBusy = false;
    });
  };
  const buttons = Object.assign(make("div", ...["CSV", "GeoJSON", "Parquet"].map(offer)), { className: "row" });
  holder.replaceChildren(buttons, outcome, ...curl("export", JSON.stringify({ ...query, format: "jsonl" })));
}
