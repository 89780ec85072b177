// The key visualizer: ranges of row keys against time, and the load of each tablet.
import { read } from "./api";
import { byId, count, make, say, setPressed, sum } from "./dom";
import { HOT, paint, RECENT, type Row } from "./heat";
import type { Name, Status } from "./http";
import * as state from "./state";

const REFRESH_MS = 3000;
/** Fewer in a minute load nothing, however few the others have. */
const MIN_HOT_EVENTS = 30;

type Load = "writes" | "reads";
type Range<Hottest> = Record<Load, number[]> & { hottest: Record<Load, Hottest | null> };

interface Keys {
  step_ms: number;
  times: string[];
  objects: (Range<Name> & { shard: number; part: number; hottest_events: Record<Load, number> })[];
  areas: (Range<{ cell: string; lat: number; lon: number }> & { first: string; last: string })[];
}

/** `events` are those of the last minute that are known to be the hottest's. */
type Spot = Row & { hottest?: HTMLElement; events: number };

const recent = (values: number[]): number => sum(values.slice(-RECENT));

function link(label: string, fragment: Record<string, string>): HTMLElement {
  return Object.assign(make("a", label), { href: `#${new URLSearchParams(fragment)}` });
}

function hotSpots(rows: Spot[], what: string, bound: string): HTMLElement[] {
  const busy = rows.map((row) => recent(row.values)).filter(Boolean);
  const total = sum(busy);
  // With one busy range there is nothing to stand out from, and the mean is NaN.
  const meanOfOthers = (row: Spot): number => (total - recent(row.values)) / (busy.length - 1);
  return rows
    .filter((row) => row.hottest && row.events >= MIN_HOT_EVENTS && row.events > HOT * meanOfOthers(row))
    .toSorted((a, b) => b.events - a.events)
    .slice(0, 5)
    .map((row) =>
      make(
        "li",
        `${what} `,
        row.hottest ?? "",
        `: ${bound}${Math.floor((100 * row.events) / total)}% of the last minute's load`,
      ),
    );
}

function showTablets(keys: Keys, status: Status, load: Load): void {
  const loadOf = (shard: number): number =>
    sum(keys.objects.filter((range) => range.shard === shard).map((range) => recent(range[load])));
  const loads = status.tablets.map(({ shard }) => loadOf(shard));
  const rows = status.tablets.map(({ shard, node, replicas, events, lag_ms }, index) => {
    const share = (loads[index] ?? 0) / Math.max(sum(loads), 1);
    const meter = Object.assign(make("meter"), { max: Math.max(...loads, 1), value: loads[index] });
    return make(
      "tr",
      ...[
        String(shard),
        [node, ...replicas].join(", "),
        count(events),
        `${count(lag_ms)} ms`,
        `${(100 * share).toFixed(1)}%`,
        meter,
      ].map((cell) => make("td", cell)),
    );
  });
  byId("tablets").replaceChildren(
    make("tr", ...["tablet", "nodes", "events", "lag", load].map((title) => make("th", title))),
    ...rows,
  );
}

function showNodes({ nodes }: Status): void {
  const describe = ({ address, problem, tablets, arriving }: Status["nodes"][number]): HTMLElement => {
    const moves = arriving.length ? `; ${arriving.join(", ")} moving here` : "";
    return make("li", `${address}: ${count(tablets.length, "tablet")}${moves}${problem ? `; ${problem}` : ""}`);
  };
  byId("nodes").replaceChildren(...nodes.map(describe));
}

async function refresh(): Promise<void> {
  const [keys, status] = await Promise.all([read<Keys>("keys"), read<Status>("status")]);
  const load: Load = state.get("load") === "reads" ? "reads" : "writes";
  const objects = keys.objects.map(
    ({ shard, part, hottest: { [load]: name }, [load]: values, hottest_events }): Spot => ({
      label: `Tablet ${shard}, part ${part}${name ? `, mostly ${name.kind} ${name.id}` : ""}`,
      values,
      events: hottest_events[load],
      hottest: name ? link(`${name.kind} ${name.id}`, { ...name }) : undefined,
    }),
  );
  const areas = keys.areas.map(({ first, last, hottest: { [load]: place }, [load]: values }): Spot => {
    const near = place && `${place.lat.toFixed(2)}, ${place.lon.toFixed(2)}`;
    return {
      label: `${first} to ${last}${near ? `, most near ${near}` : ""}`,
      values,
      events: recent(values),
      hottest: place ? link(`near ${near}`, { map: `12/${place.lat}/${place.lon}` }) : undefined,
    };
  });
  const tablets = new Set(keys.objects.map(({ shard }) => `tablet ${shard}`));
  paint("object", objects, [...tablets], keys.times, keys.step_ms);
  paint("area", areas, [], keys.times, keys.step_ms);
  showTablets(keys, status, load);
  showNodes(status);
  const spots = [...hotSpots(objects, "Hot object", "at least "), ...hotSpots(areas, "Hot area", "")];
  byId("hot-spots").classList.remove("failed");
  byId("hot-spots").replaceChildren(...(spots.length ? spots : [make("li", "No object or area stands out.")]));
}

export function startKeys(): void {
  const update = (): void => {
    if (state.get("tab") === "keys" && !document.hidden) refresh().catch((error) => say(byId("hot-spots"), error));
  };
  for (const load of ["writes", "reads"]) byId(`keys-${load}`).onclick = () => state.set({ load });
  state.watch(["tab", "load"], () => {
    for (const load of ["writes", "reads"]) setPressed(`keys-${load}`, load === (state.get("load") ?? "writes"));
    update();
  });
  setInterval(update, REFRESH_MS);
}
