"""The second workload: one minute of many objects, which each report once a second."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from clickhouse import ClickHouse
from hexwake import BINARY, Hexwake
from postgis import PostGis
from redis_geo import Redis
from workload import Figures, System, questions

SYSTEMS: dict[str, Callable[[Path], System]] = {
    "hexwake": Hexwake,
    "clickhouse": ClickHouse,
    "postgis": PostGis,
    "redis": Redis,
}
# The method, its label, and how many questions it is timed on.
Read = tuple[str, str, int]
CITY_READS = [
    ("radius", "1 km radius, ms", 120),
    ("track", "track, ms", 300),
    ("heat_map", "heat map, ms", 12),
    ("nearest", "nearest 10, ms", 300),
]
RICH_READS = [("nearest", "nearest 10, rich, ms", 300), ("filtered_nearest", "the same, one in 12 passing, ms", 300)]


def agree(system: str, ours: Any, theirs: Any) -> bool:
    # Redis rounds positions, which can swap two neighbours or change the tenth.
    return len(set(ours) & set(theirs)) >= 9 if system == "Redis" else bool(ours == theirs)


def time_reads(
    system: System, reads: list[Read], objects: int, figures: Figures, expected: dict[str, list[Any]]
) -> None:
    for method, label, count in reads:
        # As many other questions come first, to warm the caches.
        asked, answers, times_ms = questions(2 * count, objects), [], []
        for question in asked:
            started = time.perf_counter()
            answer = getattr(system, method)(question)
            times_ms.append((time.perf_counter() - started) * 1000)
            if answer is None:
                break
            answers.append(answer())
        else:
            figures.setdefault(label, {})[system.name] = statistics.median(times_ms[count:])
            if not any(answers):
                sys.exit(f"{system.name} found nothing for {method}")
            for question, ours, theirs in zip(asked, expected.setdefault(method, answers), answers, strict=True):
                if not agree(system.name, ours, theirs):
                    sys.exit(
                        f"{system.name} and Hexwake disagree on {method} of {question}: {len(theirs)} rows, {len(ours)}"
                    )


def measure_scenario(work: Path, scenario: str, names: list[str], objects: int, seconds: int, figures: Figures) -> None:
    events, count = work / f"{scenario}.jsonl", objects * seconds
    expected: dict[str, list[Any]] = {}
    with events.open("w") as file:
        options = ["--scenario", scenario, "--objects", str(objects), "--events", str(count)]
        subprocess.run([BINARY, "bench-events", *options], stdout=file, check=True)
    for name in names:
        print(f"{name}, {scenario}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=work) as own, closing(SYSTEMS[name](Path(own))) as system:
            loaded = system.load(events, scenario == "rich")
            figures.setdefault(f"CPU, {scenario}, µs an event", {})[system.name] = loaded.cpu_s * 1e6 / count
            if loaded.disk_bytes:
                figures.setdefault(f"disk, {scenario}, bytes an event", {})[system.name] = loaded.disk_bytes / count
            time_reads(system, CITY_READS if scenario == "city" else RICH_READS, objects, figures, expected)
    events.unlink()


def measure(work: Path, peers: list[str], objects: int, seconds: int) -> Figures:
    figures: Figures = {}
    for scenario, names in [("city", peers), ("rich", [peer for peer in peers if peer == "clickhouse"])]:
        measure_scenario(work, scenario, ["hexwake", *names], objects, seconds, figures)
    return figures
