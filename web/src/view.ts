// What is shown lives in the URL's fragment.

type Key = "map" | "tab" | "load" | "circle" | "box" | "polygon" | "from" | "to" | "at" | "kind" | "id";
type Change = Partial<Record<Key, string | null>>;

const watchers: { keys: Key[]; last: string; react: () => void }[] = [];

export function get(key: Key): string | null {
  return new URLSearchParams(location.hash.slice(1)).get(key);
}

function notify(): void {
  for (const watcher of watchers) {
    const now = JSON.stringify(watcher.keys.map(get));
    if (now === watcher.last) continue;
    watcher.last = now;
    watcher.react();
  }
}

export function set(change: Change): void {
  const parameters = new URLSearchParams(location.hash.slice(1));
  for (const [key, value] of Object.entries(change)) {
    if (value) parameters.set(key, value);
    else parameters.delete(key);
  }
  const readable = parameters.toString().replace(/%(2C|2F|3A)/g, decodeURIComponent);
  history.replaceState(null, "", `#${readable}`);
  notify();
}

/** Calls `react` now, and whenever one of the keys changes. */
export function watch(keys: Key[], react: () => void): void {
  watchers.push({ keys, last: "", react });
  notify();
}

addEventListener("hashchange", notify);
