// The live list of alerts. Each leads to its place and time.
import { request } from "./api";
import { closeTo } from "./camera";
import { byId, entry, say } from "./dom";
import { Failure, listen, type PositionEvent } from "./http";
import { at } from "./moment";
import * as state from "./state";
import { task } from "./tasks";
import { clock, utc } from "./time";

const MAX_LISTED = 100;
const VERBS: Record<string, string> = { enter: "entered", exit: "left", dwell: "stays in", cross: "crossed" };

type Alert = PositionEvent & { fence: string; type: string };

function row(alert: Alert): HTMLElement {
  const { kind, id, type, fence, ts } = alert;
  return entry(`${kind} ${id} ${VERBS[type] ?? type} ${fence}`, utc(ts), () =>
    state.set({ kind, id, day: null, ...at(ts), map: closeTo(alert), playing: null }),
  );
}

export function startAlerts(): void {
  const list = byId("alert-list");
  let [cursor, since, waiting]: [string | undefined, string, Alert[]] = [undefined, "", []];
  // While the user points at the list, it stands still.
  setInterval(() => {
    if (list.matches(":has(:focus-visible)") || (list.matches(":hover") && matchMedia("(hover)").matches)) return;
    list.prepend(...waiting.splice(0).reverse().map(row));
    for (const old of Array.from(list.children).slice(MAX_LISTED)) old.remove();
  }, 500);
  // A hidden tab gives its connection back, and then goes on from its cursor.
  const restart = task(["only"], byId("alerts-note"), async (signal) => {
    if (document.hidden) return;
    const query = { cursor, kind: state.get("only") };
    await listen(
      (options) => request("alerts", query, options),
      signal,
      ({ id, data }) => {
        since ||= `Since ${clock(Date.now())} UTC`;
        say(byId("alerts-note"), `${since}, up to the newest ${MAX_LISTED}.`);
        cursor = id ?? cursor;
        if (data) waiting = [...waiting.slice(1 - MAX_LISTED), JSON.parse(data)];
      },
    ).catch((error) => {
      if (!(error instanceof Failure && error.status === 410)) throw error;
      [cursor, since] = [undefined, `Some were missed. Since ${clock(Date.now())} UTC`];
      restart();
    });
  });
  document.addEventListener("visibilitychange", restart);
}
