"""The main workload: days of vans that report each 20 seconds, with attributes. The last day is not over."""

import math
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from clickhouse_vans import ClickHouseVans
from hexwake import BINARY, Hexwake
from postgis_vans import PostGisVans
from workload import CITIES, DAY_MS, Activity, Contacts, Count, Figures, History, Report, Search, Trips, Visits

PEERS: dict[str, Callable[[Path], History]] = {"clickhouse": ClickHouseVans, "postgis": PostGisVans}
REPORTS_A_DAY = 1800
# The last day ends this many reports early. Its newest rows are then about to be rewritten, which is their slowest.
REPORTS_LEFT = 3
TURNS = 15

Question = Search | Count | Report
# Asks a question, and returns the function that parses the answer.
Asker = Callable[[Question], Callable[[], Any]]


def ask(system: History, question: Question) -> Callable[[], object]:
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


def reads(vans: int, day: int) -> dict[str, list[Question]]:
    """The first question of each only warms the caches."""
    rng, (lat, lon), turns = random.Random(1), CITIES[1], range(TURNS + 1)
    places = [(round(rng.gauss(lat, 0.03), 6), round(rng.gauss(lon, 0.04), 6)) for _ in turns]
    return {
        "one track": [Search(id=f"sim/{rng.randrange(vans):08}") for _ in turns],
        "100 m circle": [Search(circle=(*place, 100)) for place in places],
        "1 km circle, one day": [Search(day=day, circle=(*place, 1000)) for place in places],
        "heat map, resolution 8": [Count()] * 6,
        "distinct objects, resolution 7": [Count(resolution=7, distinct=True)] * 6,
        "speed > 66": [Search(speed_over=66)] * 6,
        "one van's trips": [Trips(f"sim/{rng.randrange(vans):08}") for _ in turns],
        "the fleet's daily activity": [Activity()] * 4,
        "visits to a 100 m circle": [Visits((*place, 100)) for place in places],
        "one van's contacts in a day": [Contacts(f"sim/{rng.randrange(vans):08}", day, 100) for _ in turns],
    }


def median_ms(askers: dict[str, Asker], questions: list[Question], must_agree: bool) -> dict[str, float]:
    """They take turns, so that the machine's noise reaches all alike."""
    times_ms: dict[str, list[float]] = {name: [] for name in askers}
    has_found = False
    for question in questions:
        answers = {}
        for name, asker in askers.items():
            started = time.perf_counter()
            answer = asker(question)
            times_ms[name].append((time.perf_counter() - started) * 1000)
            answers[name] = answer()
            if must_agree and not agree(question, answers["Hexwake"], answers[name]):
                sys.exit(f"{name} and Hexwake disagree on {question}")
        has_found |= all(answers.values())
    if not has_found:
        sys.exit(f"nothing was found for {questions[0]} and the like")
    return {name: statistics.median(times[1:]) for name, times in times_ms.items()}


def write_events(path: Path, vans: int, first_day: int, reports: int) -> Path:
    options = ["--objects", str(vans), "--first-day", str(first_day), "--events", str(vans * reports)]
    with path.open("w") as file:
        subprocess.run([BINARY, "bench-events", "--scenario", "vans", *options], stdout=file, check=True)
    return path


def compare_reads(systems: list[History], one_day: History, vans: int, days: range) -> tuple[Figures, Figures]:
    def on(system: History, day: int) -> Asker:
        def ask_of_day(question: Question) -> Callable[[], object]:
            assert isinstance(question, Search | Count | Contacts)
            return ask(system, replace(question, day=day))

        return ask_of_day

    beside_peers, beside_itself = {}, {}
    for label, questions in reads(vans, days[0]).items():
        askers: dict[str, Asker] = {system.name: partial(ask, system) for system in systems}
        for system in systems:
            if isinstance(system, ClickHouseVans) and isinstance(questions[0], Count):
                askers["ClickHouse with projections"] = system.count_by_projection
        beside_peers[f"{label}, ms"] = median_ms(askers, questions, must_agree=True)
        if not isinstance(questions[0], Search | Count | Contacts):
            continue
        askers = {
            "Hexwake": on(systems[0], days[0]),
            "on the unfinished day": on(systems[0], days[-1]),
            "in a store of that day alone": on(one_day, days[0]),
        }
        label = label.removesuffix(", one day").removesuffix(" in a day")
        beside_itself[f"{label}, one day, ms"] = median_ms(askers, questions * 3, must_agree=False)
    return beside_peers, beside_itself


def measure(work: Path, peers: list[str], vans: int, day_count: int) -> tuple[Figures, Figures]:
    """Returns Hexwake beside its peers, and its reads of one day beside each other."""
    # The last day is tomorrow, so that it cannot end during the run.
    tomorrow = int(time.time() * 1000) // DAY_MS + 1
    days, reports = range(tomorrow + 1 - day_count, tomorrow + 1), day_count * REPORTS_A_DAY - REPORTS_LEFT
    events = write_events(work / "vans.jsonl", vans, days[0], reports)
    systems: list[History] = []
    with ExitStack() as stack:
        for name, make in {"hexwake": Hexwake, **{name: PEERS[name] for name in peers if name in PEERS}}.items():
            (work / name).mkdir()
            systems.append(stack.enter_context(closing(make(work / name))))
        print("loading the vans", file=sys.stderr)
        # Loading is not timed, so Hexwake goes through its days of seals beside the others.
        with ThreadPoolExecutor(1) as pool:
            ours = pool.submit(systems[0].load_vans, events)
            theirs = {system.name: system.load_vans(events) for system in systems[1:]}
            loaded = {"Hexwake": ours.result(), **theirs}
        disk = {name: (load.disk_bytes or 0) / (vans * reports) for name, load in loaded.items()}
        (work / "one-day").mkdir()
        one_day = stack.enter_context(closing(Hexwake(work / "one-day")))
        one_day.load(write_events(events, vans, days[0], REPORTS_A_DAY), rich=True)
        events.unlink()
        beside_peers, beside_itself = compare_reads(systems, one_day, vans, days)
    return {"disk, bytes an event": disk, **beside_peers}, beside_itself
