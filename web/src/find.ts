// Finds an object by its id, or by the start of it.
import { read } from "./api";
import { button, byId, say } from "./dom";
import type { EventPage, Name } from "./http";
import * as state from "./state";

const MAX_MATCHES = 20;

/** Without a place, the map opens on the object. */
function open({ kind, id }: Name): void {
  byId("matches").replaceChildren();
  state.set({ kind, id, day: null, map: null });
  byId("object-title").focus();
}

async function find(typed: string): Promise<void> {
  // An id may itself have spaces at its ends.
  const id = typed.trim() || typed;
  say(byId("find-note"), "");
  let page: EventPage = await read("latest", { id: [id, typed], fields: "keys" });
  if (page.events.length === 0) page = await read("latest", { id_prefix: id, limit: MAX_MATCHES, fields: "keys" });
  const [only, second] = page.events;
  if (only && !second) return open(only);
  byId("matches").replaceChildren(
    ...page.events.map((event) => button(`${event.kind} ${event.id}`, () => open(event))),
  );
  say(byId("find-note"), only ? (page.next ? "More ids start with this." : "") : "No id starts with this.");
}

export function startFind(): void {
  const look = (id: string): Promise<void> => find(id).catch((error) => say(byId("find-note"), error));
  byId("find").onsubmit = (event) => {
    event.preventDefault();
    void look(byId<HTMLInputElement>("find-id").value);
  };
  // A link may have an id and no kind.
  state.watch(["kind", "id"], () => {
    const id = state.get("id");
    if (id && !state.get("kind")) void look(id);
  });
}
