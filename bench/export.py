"""Times the export of a day of vans to Parquet, and holds its size against the same table as pyarrow writes it."""

import argparse
import io
import statistics
import subprocess
import tempfile
import time
from contextlib import closing
from pathlib import Path

import pyarrow.parquet as pq

from hexwake import Hexwake
from vans import REPORTS_A_DAY, VANS, write_events

TURNS = 7


def seconds_to_save(url: str, file: Path) -> float:
    started = time.perf_counter()
    subprocess.run(["curl", "-fsS", "-o", file, url], check=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vans", type=int, default=1000)
    vans = parser.parse_args().vans
    events = vans * REPORTS_A_DAY
    with tempfile.TemporaryDirectory() as name, closing(Hexwake(Path(name))) as hexwake:
        file = Path(name) / "export.parquet"
        hexwake.load_fleet(VANS, write_events(Path(name) / "vans.jsonl", vans, 20_000, REPORTS_A_DAY))
        print("| flatten | events a second | bytes an event | by pyarrow with zstd |\n|---|--:|--:|--:|")
        for flatten in ["true", "false"]:
            url = f"{hexwake.url}/v1/export?format=parquet&flatten={flatten}"
            seconds = statistics.median(seconds_to_save(url, file) for _ in range(TURNS))
            table, again = pq.read_table(file), io.BytesIO()
            if table.num_rows != events:
                raise SystemExit(f"the export has {table.num_rows} of {events} events")
            pq.write_table(table, again, compression="zstd")
            sizes = f"{file.stat().st_size / events:.1f} | {again.tell() / events:.1f}"
            print(f"| {flatten} | {events / seconds:,.0f} | {sizes} |")


if __name__ == "__main__":
    main()
