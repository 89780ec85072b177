// What is shown. It lives in memory, and the part that is worth sharing is copied to the URL's fragment.

// biome-ignore format: one line for each part of the page
const SHARED = [
  "map", "tab", "load",
  "only", "where", "colour", "headings",
  "at", "max_age", "window", "speed",
  "kind", "id", "follow", "day",
  "circle", "box", "polygon", "fence", "from", "to",
] as const;
/** `area` is a box around the view that changes less often than the view does. `edits` marks each change of a fence, and `fences` is the start of the names that are listed. */
type Local = "area" | "playing" | "edits" | "fences";
export type Key = (typeof SHARED)[number] | Local;

/** Browsers stop a page's navigation if it changes its URL too often: Safari after 100 times in 30 s. */
const URL_INTERVAL_MS = 400;

const values = new Map<Key, string>();
const watchers: { keys: Key[]; last: string; react: () => void }[] = [];
let urlTimer: ReturnType<typeof setTimeout> | undefined;

export function get(key: Key): string | undefined {
  return values.get(key);
}

function notify(): void {
  for (const watcher of watchers) {
    const now = JSON.stringify(watcher.keys.map(get));
    if (now === watcher.last) continue;
    watcher.last = now;
    watcher.react();
  }
}

function writeUrl(): void {
  const pairs = SHARED.flatMap((key) => (values.has(key) ? [[key, values.get(key) ?? ""]] : []));
  const fragment = `#${new URLSearchParams(pairs).toString().replace(/%(2C|2F|3A)/g, decodeURIComponent)}`;
  urlTimer = undefined;
  if (fragment === (location.hash || "#")) return;
  history.replaceState(null, "", fragment);
  urlTimer = setTimeout(writeUrl, URL_INTERVAL_MS);
}

function put(key: Key, value: string | null | undefined): void {
  if (value) values.set(key, value);
  else values.delete(key);
}

export function set(change: Partial<Record<Key, string | null>>): void {
  for (const [key, value] of Object.entries(change)) put(key as Key, value);
  if (urlTimer === undefined) writeUrl();
  notify();
}

/** Calls `react` now, and whenever one of the keys changes. */
export function watch(keys: Key[], react: () => void): void {
  watchers.push({ keys, last: "", react });
  notify();
}

function readUrl(url: string): void {
  const parameters = new URLSearchParams(new URL(url).hash.slice(1));
  for (const key of SHARED) put(key, parameters.get(key));
  set({ playing: null });
}

readUrl(location.href);
addEventListener("hashchange", ({ newURL }) => readUrl(newURL));
