// The chosen object's day: its trips and stops, a chart, and who came near it.
import type { Map as MapLibre } from "maplibre-gl";
import { objectRoute, read } from "./api";
import { draw, NOTHING } from "./basemap";
import { closeTo } from "./camera";
import { drawChart, numericNames } from "./chart";
import { byId, count, entry, offer, say, setPressed, sum } from "./dom";
import type { EventPage, Name, Page, Place, Query } from "./http";
import { at, atMs } from "./moment";
import { chosen, shownEvent } from "./object";
import * as state from "./state";
import { task } from "./tasks";
import { asOfNow, clock, DAY_MS, duration, iso, parseTime } from "./time";

const MAX_CONTACTS = 200;

interface Stretch {
  start: string;
  end: string;
  duration_s: number;
}
type Trip = Stretch & { distance_m: number; start_lat: number; start_lon: number };
type Stop = Stretch & Place;
type Contact = Stretch & Name & Place & { min_distance_m: number };

const during = ({ start, end }: Stretch): string => `${clock(start)} to ${clock(end)}`;
const kilometres = (metres: number): string => `${(metres / 1000).toFixed(1)} km`;
const goTo = (time: string, place: Place): void => state.set({ ...at(time), map: closeTo(place), playing: null });

function range(): Query | undefined {
  const day = state.get("day");
  const start = day && chosen() ? parseTime(day) : undefined;
  return start === undefined ? undefined : { from: iso(start), to: iso(start + DAY_MS) };
}

async function showDay(map: MapLibre, signal: AbortSignal): Promise<void> {
  byId("day-list").replaceChildren();
  draw(map, "stops", NOTHING);
  drawChart([], "");
  const query = range() && { ...chosen(), ...range(), limit: 100_000 };
  if (!query) return;
  say(byId("day-note"), "Loading…");
  const [{ trips }, { stops }, { events, next }] = await Promise.all([
    read<{ trips: Trip[] }>("trips", query, { signal }),
    read<{ stops: Stop[] }>("stops", query, { signal }),
    read<EventPage>("events", query, { signal }),
  ]);
  const parts = [...trips, ...stops].sort((a, b) => a.start.localeCompare(b.start) || a.end.localeCompare(b.end));
  const row = (part: Trip | Stop): HTMLElement =>
    "distance_m" in part
      ? entry(`Trip of ${kilometres(part.distance_m)}, ${duration(part.duration_s)}`, during(part), () =>
          goTo(part.start, { lat: part.start_lat, lon: part.start_lon }),
        )
      : entry(`Stop of ${duration(part.duration_s)}`, during(part), () => goTo(part.start, part));
  byId("day-list").replaceChildren(...parts.map(row));
  draw(map, "stops", { type: "MultiPoint", coordinates: stops.map(({ lon, lat }) => [lon, lat]) });
  const totals = `${count(trips.length, "trip")} of ${kilometres(sum(trips.map((trip) => trip.distance_m)))}, and ${count(stops.length, "stop")}`;
  const cut = next ? ` The chart has its first ${count(events.length, "event")}.` : "";
  say(byId("day-note"), events.length ? `${totals}, ${asOfNow()}.${cut}` : "It has no events on this day.");

  const [menu, names] = [byId<HTMLSelectElement>("chart-of"), numericNames(events)];
  const wanted = names.find((name) => name === menu.value) ?? names.find((name) => /speed|sog/i.test(name)) ?? names[0];
  menu.replaceChildren();
  offer("chart-of", names);
  menu.value = wanted ?? "";
  menu.onchange = () => drawChart(events, menu.value);
  drawChart(events, menu.value);
}

async function showContacts(signal: AbortSignal): Promise<void> {
  byId("contacts").replaceChildren();
  const [name, within] = [chosen(), byId<HTMLInputElement>("within").value];
  if (!name || !range()) return;
  say(byId("contacts-note"), "Loading…");
  const query = { ...range(), within, limit: MAX_CONTACTS };
  const { contacts, next } = await read<Page & { contacts: Contact[] }>(`${objectRoute(name)}/contacts`, query, {
    signal,
  });
  const row = (contact: Contact): HTMLElement =>
    entry(`${contact.kind} ${contact.id}`, `${during(contact)}, ${count(contact.min_distance_m)} m apart`, () =>
      goTo(contact.start, contact),
    );
  byId("contacts").replaceChildren(...contacts.toSorted((a, b) => a.start.localeCompare(b.start)).map(row));
  say(
    byId("contacts-note"),
    `${count(contacts.length, "contact")}${next ? ", and more that are not listed" : ""}, ${asOfNow()}.`,
  );
}

export function startDay(map: MapLibre): void {
  map.addSource("stops", { type: "geojson", data: NOTHING });
  const paint = {
    "circle-radius": 5,
    "circle-color": "#0b1220",
    "circle-stroke-color": "#fbbf24",
    "circle-stroke-width": 3,
  };
  map.addLayer({ id: "stops", type: "circle", source: "stops", paint });
  const field = byId<HTMLInputElement>("day");
  const dayShown = (): string => iso(shownEvent()?.ts ?? atMs() ?? Date.now()).slice(0, 10);
  byId("show-day").onclick = () => state.set({ day: state.get("day") ? null : dayShown() });
  // While a date is typed, the field has none.
  field.onchange = () => field.value && state.set({ day: field.value });
  state.watch(["day"], () => {
    const day = state.get("day") ?? "";
    byId("day-view").hidden = !day;
    setPressed("show-day", Boolean(day));
    if (field.value !== day) field.value = day;
  });
  task(["kind", "id", "day"], byId("day-note"), (signal) => showDay(map, signal));
  byId("within").onchange = task(["kind", "id", "day"], byId("contacts-note"), showContacts);
}
