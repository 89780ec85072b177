"""Runs Hexwake and its peers on the same seeded events, checks that their answers agree, and prints the ratios."""

import argparse
import tempfile
from pathlib import Path

import backlog
import chart
import history
import minute
from workload import Figures

PEERS = ["clickhouse", "postgis", "redis"]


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
    parser.add_argument("--only", choices=["vans", "taxis", "minute", "backlog"], help="one of the four workloads")
    parser.add_argument("--vans", type=int, default=1000)
    parser.add_argument("--days", type=int, default=10, help="of the vans' history, at least 2")
    parser.add_argument("--taxis", type=int, default=536)
    parser.add_argument("--taxi-days", type=int, default=24)
    parser.add_argument("--objects", type=int, default=300_000, help="in the minute")
    parser.add_argument("--seconds", type=int, default=60, help="of the minute, with an event a second for each object")
    parser.add_argument("--backlog-vans", type=int, default=1_000_000)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--chart", type=Path, help="write an SVG of the vans' figures here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        Path(work).chmod(0o755)
        if options.only in (None, "vans"):
            beside_peers, beside_itself = history.measure_vans(Path(work), options.peers, options.vans, options.days)
            print(table(beside_peers), table(beside_itself), sep="\n\n", end="\n\n", flush=True)
            if options.chart:
                options.chart.write_text(chart.svg(beside_peers))
        if options.only in (None, "taxis"):
            figures = history.measure_taxis(Path(work), options.peers, options.taxis, options.taxi_days)
            print(table(figures), end="\n\n", flush=True)
        if options.only in (None, "minute"):
            print(table(minute.measure(Path(work), options.peers, options.objects, options.seconds)), end="\n\n")
        if options.only in (None, "backlog"):
            print(table(backlog.measure(Path(work), options.peers, options.backlog_vans)))


if __name__ == "__main__":
    main()
