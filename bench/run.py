"""Runs Hexwake and its peers on the same seeded events, checks that their answers agree, and prints the ratios."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import chart
from clickhouse import ClickHouse
from hexwake import BINARY, Hexwake
from postgis import PostGis
from redis_geo import Redis
from workload import System, questions

SYSTEMS: dict[str, Callable[[Path], System]] = {
    "hexwake": Hexwake,
    "clickhouse": ClickHouse,
    "postgis": PostGis,
    "redis": Redis,
}
# The method, its label, and how many questions it is timed on.
READS = [
    ("radius", "1 km radius, ms", 120),
    ("track", "track, ms", 300),
    ("heat_map", "heat map, ms", 12),
    ("nearest", "nearest 10, ms", 300),
]

Figures = dict[str, dict[str, float]]


def agree(system: str, ours: Any, theirs: Any) -> bool:
    # Redis rounds positions, which can swap two neighbours or change the tenth.
    return len(set(ours) & set(theirs)) >= 9 if system == "Redis" else bool(ours == theirs)


def time_reads(system: System, objects: int, figures: Figures, expected: dict[str, list[Any]]) -> None:
    for method, label, count in READS:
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


def measure(work: Path, scenario: str, names: list[str], objects: int, seconds: int, figures: Figures) -> None:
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
            if scenario == "city":
                time_reads(system, objects, figures, expected)
    events.unlink()


def table(figures: Figures) -> str:
    names = list(dict.fromkeys(name for row in figures.values() for name in row))
    lines = [f"| | {' | '.join(names)} |", "|---|" + "--:|" * len(names)]
    for label, row in figures.items():
        cells = {name: f"{value:,.{2 if value < 10 else 1}f}" for name, value in row.items()}
        for name in list(row)[1:]:
            cells[name] += f" ({row[name] / row['Hexwake']:.2f}×)"
        lines.append(f"| {label} | {' | '.join(cells.get(name, '') for name in names)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=300_000)
    parser.add_argument("--seconds", type=int, default=60, help="of history, at one event a second for each object")
    parser.add_argument("--peers", nargs="*", choices=list(SYSTEMS)[1:], default=list(SYSTEMS)[1:])
    parser.add_argument("--chart", type=Path, help="write an SVG here")
    options = parser.parse_args()
    figures: Figures = {}
    with tempfile.TemporaryDirectory() as work:
        Path(work).chmod(0o755)
        for scenario, peers in [("city", options.peers), ("rich", set(options.peers) & {"clickhouse"})]:
            measure(Path(work), scenario, ["hexwake", *peers], options.objects, options.seconds, figures)
    print(table(figures))
    if options.chart:
        options.chart.write_text(chart.svg(figures))


if __name__ == "__main__":
    main()
