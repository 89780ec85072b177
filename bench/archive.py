"""Measures a store whose history is in S3: its disk, cold and warm reads, and how long its tablets take to move."""

import argparse
import json
import os
import random
import socket
import socketserver
import statistics
import subprocess
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from hexwake import BINARY
from server import Server, free_port
from vans import REPORTS_A_DAY
from workload import CITIES, DAY_MS, size_of

DELAY_S = 0.02
TURNS = 9
HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(port: int, path: str, body: bytes | None = None) -> bytes:
    with HTTP.open(f"http://127.0.0.1:{port}{path}", body, timeout=1800) as response:
        return bytes(response.read())


def copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while chunk := source.recv(1 << 20):
            if chunk.startswith((b"GET /", b"PUT /")):
                time.sleep(DELAY_S)
            target.sendall(chunk)
        target.shutdown(socket.SHUT_WR)


def start_s3(work: Path, stack: ExitStack) -> None:
    """SeaweedFS, behind a proxy that holds each request back."""
    ports = {part: free_port() for part in ["master", "volume", "filer", "s3"]}
    options = [
        f"-{part}.{name}" for part, port in ports.items() for name in [f"port={port}", f"port.grpc={free_port()}"]
    ]
    os.environ.update(AWS_ACCESS_KEY_ID="test", AWS_SECRET_ACCESS_KEY="test", AWS_ALLOW_HTTP="true")
    quiet = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]
    s3 = Server(
        ["weed", "server", "-s3", "-dir=.", "-master.volumeSizeLimitMB=1024", *quiet, *options], work / "s3.log"
    )
    stack.callback(s3.process.kill)
    bucket = f"http://127.0.0.1:{ports['s3']}/bucket"
    create = [
        "curl",
        "-fs",
        "--noproxy",
        "*",
        "-XPUT",
        "--aws-sigv4",
        "aws:amz:us-east-1:s3",
        "-u",
        "test:test",
        bucket,
    ]
    s3.wait_for(lambda: subprocess.run(create, check=True), subprocess.CalledProcessError)

    class Forward(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with closing(socket.create_connection(("127.0.0.1", ports["s3"]))) as upstream:
                for end in [upstream, self.request]:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=copy, args=(self.request, upstream), daemon=True).start()
                copy(upstream, self.request)

    proxy = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward)
    proxy.daemon_threads = True
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    os.environ["AWS_ENDPOINT"] = f"http://127.0.0.1:{proxy.server_address[1]}"


def load(data: Path, vans: int, days: range) -> None:
    events = str(vans * REPORTS_A_DAY * len(days))
    options = ["--scenario", "vans", "--objects", str(vans), "--first-day", str(days[0]), "--events", events]
    with subprocess.Popen([BINARY, "bench-events", *options], stdout=subprocess.PIPE) as source:
        subprocess.run([BINARY, "bench-load", "--data", data], stdin=source.stdout, check=True)


@contextmanager
def serving(work: Path, words: list[str]) -> Iterator[int]:
    port = free_port()
    server = Server([BINARY, *words, "--listen", f"127.0.0.1:{port}"], work / f"{port}.log")
    try:
        if words[0] == "dev":
            server.wait_for(lambda: fetch(port, "/readyz"), OSError)
        yield port
    finally:
        server.stop()


def timed(port: int, path: str) -> tuple[float, int, object]:
    """Its milliseconds, its requests to the archive, and its events."""

    def requests() -> int:
        lines = fetch(port, "/metrics").decode().splitlines()
        return sum(int(line.split()[-1]) for line in lines if 'archive_requests_total{action="read"' in line)

    before, started = requests(), time.perf_counter()
    body = fetch(port, path)
    return 1000 * (time.perf_counter() - started), requests() - before, json.loads(body)["events"]


def quickest(port: int, path: str) -> tuple[float, int, object]:
    return min((timed(port, path) for _ in range(5)), key=lambda it: it[0])


def compare_reads(work: Path, vans: int, days: range, archive: list[str]) -> None:
    rng, (lat, lon), dev = random.Random(1), CITIES[1], ["dev", "--data", "long"]
    # Each read is of another day, so that none warms the next.
    starts = [day * DAY_MS for day in rng.sample(days[:-1], min(2 * TURNS, len(days) - 1))]
    ranges = [f"/v1/events?limit=100000&timeout=1m&from={start}&to={start + DAY_MS}" for start in starts]
    reads = {
        "one van's day": [f"{path}&id=sim/{rng.randrange(vans):08}" for path in ranges[0::2]],
        "a 100 m circle, one day": [f"{path}&radius=100&lat={rng.gauss(lat, 0.03)}&lon={lon}" for path in ranges[1::2]],
    }
    with serving(work, dev) as port:
        fetch(port, "/v1/sweep", b"")
        local = {path: quickest(port, path) for paths in reads.values() for path in paths}
    before = size_of(work / "long")
    with serving(work, dev + archive) as port:
        fetch(port, "/v1/sweep", b"")
    print(f"The disk has {size_of(work / 'long') / 1e6:.1f} MB, and had {before / 1e6:.1f}.\n")
    print("| read | on disk, ms | cold, ms | cold, requests | warm, ms |\n|---|--:|--:|--:|--:|")
    with serving(work, dev + archive) as port:
        for name, paths in reads.items():
            figures = []
            for path in paths:
                cold, warm = timed(port, path), quickest(port, path)
                if not cold[2] == warm[2] == local[path][2]:
                    raise SystemExit(f"{path} has another answer from the archive")
                figures.append((local[path][0], cold[0], cold[1], warm[0]))
            print(f"| {name} | " + " | ".join(f"{statistics.median(column):.1f}" for column in zip(*figures)) + " |")


def time_moves(work: Path, name: str, brokers: str, archive: list[str]) -> str:
    """A node with an empty disk takes over all tablets, several times. It counts from its start until it has them ready."""
    cluster = ["--brokers", brokers, "--cluster", name, "--topic", name]
    node = ["ingest", *cluster, *archive, "--checkpoints", "s3://bucket/checkpoints", "--metrics", "127.0.0.1:0"]
    seconds = []
    with serving(work, ["query", *cluster]) as query:
        for data in [name, *(f"{name}-{turn}" for turn in range(3))]:
            started = time.perf_counter()
            with serving(work, [*node, "--data", data]) as port:
                while not has_all_tablets(query, port):
                    if time.perf_counter() - started > 300:
                        raise SystemExit((work / f"{port}.log").read_text())
                    time.sleep(0.05)
                seconds.append(time.perf_counter() - started)
    return f"{statistics.median(seconds[1:]):.1f} s | {size_of(work / data) / 1e6:.1f} MB"


def has_all_tablets(query: int, node: int) -> bool:
    with suppress(OSError):
        nodes = json.loads(fetch(query, "/v1/status"))["nodes"]
        return any(it["address"].endswith(f":{node}") and len(it["tablets"]) == 4 for it in nodes)
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vans", type=int, default=300)
    parser.add_argument("--days", type=int, default=30)
    options = parser.parse_args()
    today = int(time.time() * 1000) // DAY_MS
    long, short = (range(today - days, today) for days in [options.days, max(options.days // 10, 2)])
    after = f"{int(time.time()) - long[-1] * DAY_MS // 1000}s"
    archive = ["--archive", "s3://bucket/archive", "--archive-after", after]
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        work, port = Path(name), free_port()
        load(work / "long", options.vans, long)
        load(work / "short", options.vans, short)
        start_s3(work, stack)
        compare_reads(work, options.vans, long, archive)
        with serving(work, ["dev", "--data", "short", *archive]) as dev:
            fetch(dev, "/v1/sweep", b"")
        script = str(Path(__file__).resolve().parent.parent / "scripts/kafka")
        stack.callback(Server([script, "--port", str(port), "--dir", "kafka"], work / "kafka.log").stop)
        print("\n| days | a move of all tablets | fetched |\n|--:|--:|--:|")
        for store, days in [("short", short), ("long", long)]:
            print(f"| {len(days)} | {time_moves(work, store, f'127.0.0.1:{port}', archive)} |")


if __name__ == "__main__":
    main()
