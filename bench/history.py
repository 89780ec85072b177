"""The main workloads: days of a fleet's history. The vans' last day is not over, and the taxis are imported."""

import math
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import taxis
import vans
from clickhouse_history import STORED_RESOLUTIONS, ClickHouseHistory
from hexwake import Hexwake
from postgis_history import PostGisHistory
from workload import DAY_MS, Contacts, Count, Figures, Fleet, History, Questions, Report, Search

PEERS: dict[str, Callable[[Path], History]] = {"clickhouse": ClickHouseHistory, "postgis": PostGisHistory}
# The last day ends this many reports early. Its newest rows are then about to be rewritten, which is their slowest.
REPORTS_LEFT = 3
TURNS = 16

Question = Search | Count | Report
# Asks a question, and returns the function that parses the answer. A system that cannot answer returns None.
Asker = Callable[[Question], Callable[[], Any] | None]


def ask(system: History, question: Question) -> Callable[[], object] | None:
    if isinstance(question, Search):
        return system.search(question)
    return system.count(question) if isinstance(question, Count) else system.report(question)


def agree(question: Question, ours: Any, theirs: Any) -> bool:
    if isinstance(question, Search | Count):
        return bool(ours == theirs)
    # The SQL's Earth is flat, which moves a path by millimetres. Vans that stand can take a while to drift that far.
    slack = [0.5, 0.5, 0.02] if isinstance(question, Contacts) else [0.02] * 6
    return [van for van, _ in ours] == [van for van, _ in theirs] and all(
        math.isclose(a, b, rel_tol=0, abs_tol=most)
        for (_, numbers), (_, others) in zip(ours, theirs, strict=True)
        for a, b, most in zip(numbers, others, slack, strict=False)
    )


def median_ms(askers: dict[str, Asker], questions: list[Question], must_agree: bool) -> dict[str, float]:
    """They take turns, so that the machine's noise reaches all alike."""
    times_ms: dict[str, list[float]] = {name: [] for name in askers}
    has_found = False
    for question in questions:
        answers = {}
        for name, asker in askers.items():
            started = time.perf_counter()
            answer = asker(question)
            if answer is None:
                continue
            times_ms[name].append((time.perf_counter() - started) * 1000)
            answers[name] = answer()
            if must_agree and not agree(question, answers["Hexwake"], answers[name]):
                sys.exit(f"{name} and Hexwake disagree on {question}")
        has_found |= all(answers.values())
    if not has_found:
        sys.exit(f"nothing was found for {questions[0]} and the like")
    return {name: statistics.median(times[1:]) for name, times in times_ms.items() if times}


def load(stack: ExitStack, work: Path, peers: list[str], fleet: Fleet, events: Path) -> tuple[list[History], Figures]:
    systems: list[History] = []
    for name, make in {"hexwake": Hexwake, **{name: PEERS[name] for name in peers if name in PEERS}}.items():
        (work / f"{fleet.kind}-{name}").mkdir()
        systems.append(stack.enter_context(closing(make(work / f"{fleet.kind}-{name}"))))
    print(f"loading each {fleet.kind}", file=sys.stderr)
    # Loading is not timed, so Hexwake goes through its days of seals beside the others.
    with ThreadPoolExecutor(1) as pool:
        ours = pool.submit(systems[0].load_fleet, fleet, events)
        theirs = {system.name: system.load_fleet(fleet, events) for system in systems[1:]}
        loaded = {"Hexwake": ours.result(), **theirs}
    with events.open("rb") as lines:
        count = sum(1 for _ in lines)
    events.unlink()
    return systems, {"disk, bytes an event": {name: (load.disk_bytes or 0) / count for name, load in loaded.items()}}


def beside_peers(systems: list[History], reads: Questions) -> Figures:
    def by_projection(system: ClickHouseHistory, count: Question) -> Callable[[], object] | None:
        is_stored = count in [Count(), Count(resolution=STORED_RESOLUTIONS[0], distinct=True)]
        return system.count(count, projections=True) if is_stored and isinstance(count, Count) else None

    askers: dict[str, Asker] = {system.name: partial(ask, system) for system in systems}
    for system in systems:
        if isinstance(system, ClickHouseHistory):
            askers["ClickHouse with projections"] = partial(by_projection, system)
    return {f"{label}, ms": median_ms(askers, questions, must_agree=True) for label, questions in reads.items()}


def beside_itself(all_days: History, one_day: History, reads: Questions, days: range) -> Figures:
    def on(system: History, day: int, question: Question) -> Callable[[], object] | None:
        assert isinstance(question, Search | Count | Contacts)
        return ask(system, replace(question, day=day))

    askers: dict[str, Asker] = {
        "Hexwake": partial(on, all_days, days[0]),
        "on the unfinished day": partial(on, all_days, days[-1]),
        "in a store of that day alone": partial(on, one_day, days[0]),
    }
    return {
        f"{label.removesuffix(', one day').removesuffix(' in a day')}, one day, ms": median_ms(askers, it * 3, False)
        for label, it in reads.items()
        if isinstance(it[0], Search | Count | Contacts)
    }


def days_until_tomorrow(count: int) -> range:
    """So that the last cannot end during the run."""
    tomorrow = int(time.time() * 1000) // DAY_MS + 1
    return range(tomorrow + 1 - count, tomorrow + 1)


def measure_vans(work: Path, peers: list[str], count: int, day_count: int) -> tuple[Figures, Figures]:
    """Returns Hexwake beside its peers, and its reads of one day beside each other."""
    days, file = days_until_tomorrow(day_count), work / "vans.jsonl"
    reads = vans.reads(count, days[0], TURNS)
    with ExitStack() as stack:
        vans.write_events(file, count, days[0], day_count * vans.REPORTS_A_DAY - REPORTS_LEFT)
        systems, disk = load(stack, work, peers, vans.VANS, file)
        (work / "one-day").mkdir()
        one_day = stack.enter_context(closing(Hexwake(work / "one-day")))
        one_day.load_fleet(
            replace(vans.VANS, is_live=False), vans.write_events(file, count, days[0], vans.REPORTS_A_DAY)
        )
        file.unlink()
        return disk | beside_peers(systems, reads), beside_itself(systems[0], one_day, reads, days)


def measure_taxis(work: Path, peers: list[str], count: int, day_count: int) -> Figures:
    days = days_until_tomorrow(day_count + 2)[:-2]
    with ExitStack() as stack:
        systems, disk = load(stack, work, peers, taxis.TAXIS, taxis.write_events(work / "taxis.jsonl", count, days))
        return disk | beside_peers(systems, taxis.reads(count, days, TURNS))
