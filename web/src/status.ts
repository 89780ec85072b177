// Rate, lag and rejections, which are always in sight.
import { read } from "./api";
import { byId, count, make, sleep, utc } from "./dom";
import { curl } from "./export";
import type { Status } from "./http";

const SLO_MS = 1000;
const RATE_SAMPLES = 5;

interface Rejection {
  ts: string;
  topic: string;
  partition: number;
  offset: number;
  detail: string;
  excerpt: string;
}

function showProblem(problem: string | null): void {
  Object.assign(byId("problem"), { hidden: !problem, textContent: problem });
}

async function showRejections(): Promise<void> {
  const { rejections } = await read<{ rejections: Rejection[] }>("rejections");
  const entry = ({ ts, topic, partition, offset, detail, excerpt }: Rejection): HTMLElement =>
    make("div", make("p", `${utc(ts)}, ${topic}[${partition}] at ${offset}: ${detail}`), make("pre", excerpt));
  byId("rejection-list").replaceChildren(
    ...(rejections.length ? rejections.map(entry) : [make("p", "None since ingest started.")]),
  );
  const [last] = rejections;
  Object.assign(byId("last-rejection"), {
    hidden: !last,
    textContent: last && `Rejected at ${utc(last.ts)}: ${last.detail}`,
  });
}

function showEmpty(empty: boolean): void {
  if (byId("empty").hidden === !empty) return;
  byId("empty").hidden = !empty;
  const event = { kind: "taxi", id: "1", lat: 35.6817, lon: 139.7639, ts: new Date().toISOString() };
  byId("first-event").textContent = curl("write", JSON.stringify(event));
}

/** Never returns. */
export async function watchStatus(heard: (status: Status) => Promise<void>): Promise<void> {
  for (const id of ["show-rejections", "last-rejection"])
    byId(id).onclick = () => byId<HTMLDialogElement>("rejections").showModal();
  let samples: { at: number; taken: number }[] = [];
  let rejected = -1;
  const poll = async (): Promise<void> => {
    const status: Status = await read("status");
    const now = { at: performance.now(), taken: status.events + status.repeats };
    // A sweep lowers the count, and says nothing about the rate.
    samples = [...samples.filter(({ taken }) => taken <= now.taken).slice(1 - RATE_SAMPLES), now];
    const [first = now] = samples;
    if (first !== now) byId("rate").textContent = count((1000 * (now.taken - first.taken)) / (now.at - first.at));
    byId("lag").textContent = status.lag_ms < 10_000 ? `${status.lag_ms} ms` : `${count(status.lag_ms / 1000)} s`;
    byId("lag").classList.toggle("slow", status.lag_ms > SLO_MS);
    byId("rejected").textContent = count(status.rejected);
    showProblem(status.problem);
    showEmpty(status.objects === 0);
    if (status.rejected !== rejected) await showRejections();
    rejected = status.rejected;
    await heard(status);
  };
  for (;;) {
    await poll().catch((error: Error) => {
      showProblem(error.message);
      for (const id of ["rate", "lag"]) byId(id).textContent = "–";
    });
    await sleep(1000);
  }
}
