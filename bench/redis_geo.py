"""Redis GEO, which keeps only each object's latest position, to about half a metre."""

import json
import socket
from collections.abc import Callable
from pathlib import Path

from server import Server, cpu_s, free_port
from workload import Loaded, Question, System

BATCH = 1000
FIRST_RADIUS_M = 400


class Redis(System):
    name = "Redis"

    def __init__(self, work: Path) -> None:
        port = free_port()
        self.server = Server(["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""], work / "log")

        def connect() -> None:
            self.connection = socket.create_connection(("127.0.0.1", port)).makefile("rwb")

        self.server.wait_for(connect, OSError)

    def command(self, words: str) -> bytes:
        """Returns the first line of the answer. Like Hexwake's, this client does next to nothing."""
        self.connection.write(f"{words}\r\n".encode())
        self.connection.flush()
        line = self.connection.readline()
        if line.startswith(b"-"):
            raise RuntimeError(line.decode())
        return line

    def load(self, events: Path, rich: bool) -> Loaded:
        with events.open() as lines:
            while batch := [line for _, line in zip(range(BATCH), lines, strict=False)]:
                parsed = json.loads(f"[{','.join(batch)}]")
                self.command("GEOADD fleet " + " ".join(f"{e['lon']} {e['lat']} {e['id']}" for e in parsed))
        return Loaded(cpu_s(self.server.process.pid), None)

    def close(self) -> None:
        self.server.stop()

    def nearest(self, question: Question) -> Callable[[], list[str]]:
        """It searches only within a radius, and sorts all that is there, so that starts small."""
        lines: list[bytes] = []
        radius_m = FIRST_RADIUS_M
        while len(lines) < 20:
            search = f"GEOSEARCH fleet FROMLONLAT {question.lon} {question.lat} BYRADIUS {radius_m} m ASC COUNT 10"
            lines = [self.connection.readline() for _ in range(2 * int(self.command(search)[1:]))]
            radius_m *= 2
        return lambda: [line.decode().strip() for line in lines[1::2]]
