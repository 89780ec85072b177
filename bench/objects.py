"""Times the small reads of a fleet, and of one with ten times the objects."""

import argparse
import statistics
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

from hexwake import BINARY, Hexwake

READS = {
    "a page of 1,000 latest positions": "/v1/latest",
    "the 100 objects with a prefix": "/v1/latest?id_prefix=sim/000012",
    "their events": "/v1/events?id_prefix=sim/000012",
    "the newest 100 events": "/v1/events?order=desc&limit=100",
}
EVENTS_EACH = 6
TURNS = 51


def median_ms(hexwake: Hexwake, path: str) -> float:
    times_ms = []
    for _ in range(TURNS):
        started = time.perf_counter()
        body = hexwake.get(path)
        times_ms.append((time.perf_counter() - started) * 1000)
    if body.count(b'"kind"') < 100:
        raise SystemExit(f"{path} finds too little")
    return statistics.median(times_ms)


def measure(objects: int) -> list[float]:
    with tempfile.TemporaryDirectory() as name, closing(Hexwake(Path(name))) as hexwake:
        events = Path(name) / "vans.jsonl"
        options = ["--scenario", "vans", "--objects", str(objects), "--events", str(objects * EVENTS_EACH)]
        with events.open("w") as file:
            subprocess.run([BINARY, "bench-events", *options], stdout=file, check=True)
        hexwake.load_with(events, [])
        return [median_ms(hexwake, path) for path in READS.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=100_000, help="of the smaller fleet")
    objects = parser.parse_args().objects
    print(f"| ms | {objects:,} objects | {10 * objects:,} | ratio |\n|---|--:|--:|--:|")
    for label, small, large in zip(READS, measure(objects), measure(10 * objects), strict=True):
        print(f"| {label} | {small:.2f} | {large:.2f} | {large / small:.1f} |")


if __name__ == "__main__":
    main()
