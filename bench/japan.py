"""The Bigtable recipe's experiment: 100 million events over Japan, then the cars near Tokyo Station in half a month."""

import argparse
import json
import os
import statistics
import subprocess
import time
from contextlib import closing
from pathlib import Path

from hexwake import BINARY, Hexwake
from workload import size_of

QUERY = "/v1/events?kind=car&lat=35.6812&lon=139.7671&radius=1000&from=2020-03-15T00:00:00Z&to=2020-04-01T00:00:00Z"


def load(data: Path, events: int) -> None:
    generate = [BINARY, "bench-events", "--scenario", "japan", "--events", str(events)]
    with subprocess.Popen(generate, stdout=subprocess.PIPE) as generator:
        subprocess.run([BINARY, "bench-load", "--data", data], stdin=generator.stdout, check=True)


def evict(data: Path) -> None:
    """From the system's cache of files."""
    for path in [*data.rglob("*.sst"), *data.rglob("*.seg")]:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a directory for the store, which a second run finds there")
    parser.add_argument("--events", type=int, default=100_000_000)
    options = parser.parse_args()
    data = options.work / "data"
    if not data.exists():
        load(data, options.events)
    with closing(Hexwake(options.work)) as hexwake:
        hexwake.serve()
        stored, times_ms = json.loads(hexwake.get("/v1/status"))["events"], []
        evict(data)
        for _ in range(101):
            started = time.perf_counter()
            answer = hexwake.get(QUERY)
            times_ms.append((time.perf_counter() - started) * 1000)
    print(f"{len(json.loads(answer)['events'])} of {stored} events, which take {size_of(data) / stored:.1f} bytes each")
    print(f"cold {times_ms[0]:.1f} ms, warm p50 {statistics.median(times_ms[1:]):.1f} ms")


if __name__ == "__main__":
    main()
