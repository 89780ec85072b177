// The key visualizer: ranges of row keys against time, and the load of each tablet.
import { read } from "./api";
import { heatColour } from "./colours";
import { byId, count, make, say, setPressed, utc } from "./dom";
import type { Name, Status } from "./http";
import * as view from "./view";

const REFRESH_MS = 3000;
/** A range is hot if it has this many times the mean load of its key space. */
const HOT = 8;
/** The steps that the table and the hot spots are about. */
const RECENT = 6;

type Load = "writes" | "reads";
type Range<Hottest> = Record<Load, number[]> & { hottest: Record<Load, Hottest | null> };

interface Keys {
  step_ms: number;
  times: string[];
  objects: (Range<Name> & { shard: number; part: number })[];
  areas: (Range<{ cell: string; lat: number; lon: number }> & { first: string; last: string })[];
}

interface Row {
  label: string;
  values: number[];
  hottest?: HTMLElement;
}

const sum = (values: number[]): number => values.reduce((a, b) => a + b, 0);
const recent = (values: number[]): number => sum(values.slice(-RECENT));

function link(label: string, fragment: Record<string, string>): HTMLElement {
  return Object.assign(make("a", label), { href: `#${new URLSearchParams(fragment)}` });
}

function paint(space: "object" | "area", rows: Row[], keys: Keys): void {
  const [canvas, detail] = [byId<HTMLCanvasElement>(`${space}-heat`), byId(`${space}-detail`)];
  // The steps from before the first load are left out.
  const firstBusy = keys.times.findIndex((_, x) => rows.some((row) => row.values[x]));
  const start = Math.min(Math.max(firstBusy, 0), keys.times.length - RECENT);
  [canvas.width, canvas.height] = [keys.times.length - start, Math.max(rows.length, 1)];
  const busy = rows.flatMap((row) => row.values).filter(Boolean);
  // An even load stays dark, however high it is.
  const top = Math.max(...busy, (2 * HOT * sum(busy)) / Math.max(busy.length, 1), 1);
  const context = canvas.getContext("2d") as CanvasRenderingContext2D;
  for (const [y, row] of rows.entries()) {
    for (const [x, value] of row.values.entries()) {
      context.fillStyle = value ? heatColour(Math.sqrt(value / top)) : "transparent";
      context.fillRect(x - start, y, 1, 1);
    }
  }
  const rate = (events: number): string => `${count((events * 1000) / keys.step_ms)} events/s`;
  const scale = `Time runs left to right. The brightest is ${rate(top)}. Point at a range for its figures.`;
  if (!canvas.matches(":hover")) detail.textContent = scale;
  canvas.onpointermove = ({ offsetX, offsetY }) => {
    const row = rows[Math.floor((offsetY / canvas.clientHeight) * rows.length)];
    const x = start + Math.floor((offsetX / canvas.clientWidth) * canvas.width);
    const time = keys.times[x];
    detail.textContent = row && time ? `${row.label}, ${utc(time)}: ${rate(row.values[x] ?? 0)}` : scale;
  };
}

function hotSpots(rows: Row[], what: string): HTMLElement[] {
  const total = sum(rows.map((row) => recent(row.values)));
  const hot = rows.filter((row) => row.hottest && recent(row.values) > (HOT * total) / rows.length);
  return hot
    .toSorted((a, b) => recent(b.values) - recent(a.values))
    .slice(0, 5)
    .map((row) =>
      make(
        "li",
        `${what} `,
        row.hottest ?? "",
        `: its range has ${count((100 * recent(row.values)) / total)}% of the last minute's load`,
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
  const load: Load = view.get("load") === "reads" ? "reads" : "writes";
  const objects = keys.objects.map(
    ({ shard, part, hottest: { [load]: name }, [load]: values }): Row => ({
      label: `Tablet ${shard}, part ${part}${name ? `, mostly ${name.kind} ${name.id}` : ""}`,
      values,
      hottest: name ? link(`${name.kind} ${name.id}`, { ...name }) : undefined,
    }),
  );
  const areas = keys.areas.map(({ first, last, hottest: { [load]: place }, [load]: values }): Row => {
    const near = place && `${place.lat.toFixed(2)}, ${place.lon.toFixed(2)}`;
    return {
      label: `${first} to ${last}${near ? `, most near ${near}` : ""}`,
      values,
      hottest: place ? link(`near ${near}`, { map: `12/${place.lat}/${place.lon}` }) : undefined,
    };
  });
  paint("object", objects, keys);
  paint("area", areas, keys);
  showTablets(keys, status, load);
  showNodes(status);
  const spots = [...hotSpots(objects, "Hot object"), ...hotSpots(areas, "Hot area")];
  byId("hot-spots").classList.remove("failed");
  byId("hot-spots").replaceChildren(...(spots.length ? spots : [make("li", "No object or area stands out.")]));
}

export function startKeys(): void {
  const update = (): void => {
    if (view.get("tab") === "keys" && !document.hidden) refresh().catch((error) => say(byId("hot-spots"), error));
  };
  for (const load of ["writes", "reads"]) byId(`keys-${load}`).onclick = () => view.set({ load });
  view.watch(["tab", "load"], () => {
    for (const load of ["writes", "reads"]) setPressed(`keys-${load}`, load === (view.get("load") ?? "writes"));
    update();
  });
  setInterval(update, REFRESH_MS);
}
