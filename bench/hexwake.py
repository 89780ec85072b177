"""Hexwake with its default settings, asked over HTTP."""

import json
import os
import resource
import socket
import subprocess
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from server import Server, free_port
from workload import (
    DAY_MS,
    HEADING_BELOW,
    MAX_ROWS,
    RADIUS_M,
    Activity,
    Contacts,
    Count,
    Counts,
    Fleet,
    FullRow,
    History,
    Loaded,
    Question,
    Report,
    ReportRow,
    Row,
    Search,
    System,
    Trips,
    Visits,
    size_of,
)

BINARY = str(Path(os.environ.get("HEXWAKE_BINARY", "target/release/hexwake")).resolve())


def row(event: dict[str, Any]) -> Row:
    ts_ms = round(datetime.fromisoformat(event["ts"]).timestamp() * 1000)
    return event["id"], ts_ms, round(event["lat"] * 1e7), round(event["lon"] * 1e7)


def rows(body: bytes) -> list[Row]:
    return [row(event) for event in json.loads(body)["events"]]


def full_row(event: dict[str, Any], fleet: Fleet) -> FullRow:
    return *row(event), *(event["attrs"].get(name, "") for name in fleet.attributes)


def number(value: str | float | None) -> float:
    return datetime.fromisoformat(value).timestamp() if isinstance(value, str) else value or 0


def page_of(day: int | None) -> dict[str, object]:
    return {"limit": MAX_ROWS} | ({} if day is None else {"from": day * DAY_MS, "to": (day + 1) * DAY_MS})


class Hexwake(System, History):
    name = "Hexwake"

    def __init__(self, work: Path) -> None:
        self.work = work
        self.server: Server | None = None

    def load(self, events: Path, rich: bool) -> Loaded:
        return self.load_with(events, [])

    def load_fleet(self, fleet: Fleet, events: Path) -> Loaded:
        self.fleet = fleet
        return self.load_with(events, ["--live"] * fleet.is_live)

    def load_with(self, events: Path, options: list[str]) -> Loaded:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        with events.open() as lines:
            subprocess.run([BINARY, "bench-load", "--data", self.work / "data", *options], stdin=lines, check=True)
        loaded = Loaded(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, size_of(self.work / "data"))
        self.serve()
        return loaded

    def serve(self) -> None:
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        # It gets no events, and without seals it stays as it was loaded.
        options = ["--listen", f"127.0.0.1:{port}", "--client-timeout", "1h", "--seal-every", "1h"]
        self.server = Server([BINARY, "dev", "--data", "data", *options], self.work / "log")

        def connect() -> None:
            self.connection = socket.create_connection(("127.0.0.1", port)).makefile("rwb")
            self.get("/readyz")

        self.server.wait_for(connect, OSError)

    def close(self) -> None:
        if self.server:
            self.server.stop()

    def get(self, path: str) -> bytes:
        """By hand, since `http.client` takes longer over the headers than the server does over a small read."""
        self.connection.write(f"GET {path} HTTP/1.1\r\n\r\n".encode())
        self.connection.flush()
        head = list(iter(lambda: self.connection.readline().rstrip(), b""))
        length = next(int(line.split()[1]) for line in head if line.startswith(b"content-length:"))
        body = self.connection.read(length)
        if b" 200 " not in head[0]:
            raise OSError(body.decode())
        return body

    def radius(self, question: Question) -> Callable[[], list[Row]]:
        circle = f"lat={question.lat}&lon={question.lon}&radius={RADIUS_M}"
        body = self.get(f"/v1/events?kind={question.kind}&{circle}&limit=100000")
        return lambda: rows(body)

    def track(self, question: Question) -> Callable[[], list[Row]]:
        name = question.id.replace("/", "%2F")
        body = self.get(f"/v1/objects/{question.kind}/{name}/track?consistency=eventual")
        return lambda: rows(body)

    def heat_map(self, question: Question) -> Callable[[], dict[int, int]]:
        body = self.get(f"/v1/cells?res=8&limit=100000&bbox={','.join(map(str, question.city))}")
        return lambda: {int(cell["cell"], 16): cell["count"] for cell in json.loads(body)["cells"]}

    def nearest(self, question: Question) -> Callable[[], list[str]]:
        body = self.get(f"/v1/latest?lat={question.lat}&lon={question.lon}&nearest=10")
        return lambda: [row[0] for row in rows(body)]

    def filtered_nearest(self, question: Question) -> Callable[[], list[str]]:
        body = self.get(f"/v1/latest?lat={question.lat}&lon={question.lon}&nearest=10&where=heading%3C{HEADING_BELOW}")
        return lambda: [row[0] for row in rows(body)]

    def search(self, search: Search) -> Callable[[], list[FullRow]]:
        params = page_of(search.day)
        if search.id:
            params |= {"kind": self.fleet.kind, "id": search.id}
        if search.is_rare:
            params["where"] = self.fleet.rare_condition()
        if search.circle:
            params |= zip(["lat", "lon", "radius"], search.circle, strict=True)
        pages = [self.get(f"/v1/events?{urlencode(params)}")]
        while cursor := json.loads(b"{" + pages[-1][pages[-1].rindex(b'"next":') :])["next"]:
            pages.append(self.get(f"/v1/events?{urlencode(params)}&cursor={cursor}"))
        return lambda: [full_row(event, self.fleet) for page in pages for event in json.loads(page)["events"]]

    def count(self, count: Count) -> Callable[[], Counts]:
        params = page_of(count.day) | {"res": count.resolution, "count": "objects" if count.distinct else "events"}
        if count.where != "true":
            params["where"] = count.where
        if count.step_ms:
            params["step"] = f"{count.step_ms}ms"
        body = self.get(f"/v1/cells?{urlencode(params)}")
        return lambda: {
            (int(cell["cell"], 16), round(number(cell.get("ts")) * 1000)): cell["count"]
            for cell in json.loads(body)["cells"]
        }

    def report(self, report: Report) -> Callable[[], list[ReportRow]]:
        match report:
            case Trips(id=van):
                route, columns = "trips", "start end distance_m"
                params = page_of(None) | {"kind": "van", "id": van}
            case Activity():
                route, columns = "activity", "ts distance_m moving_s stopped_s trips stops"
                params = page_of(None) | {"timeout": "5m"}
            case Visits(circle=(lat, lon, radius_m)):
                route, columns = "visits", "enter exit"
                params = page_of(None) | {"lat": lat, "lon": lon, "radius": radius_m}
            case Contacts(id=van, day=day, within_m=within_m):
                route, columns = f"objects/van/{quote(van, safe='')}/contacts", "start end min_distance_m"
                params = page_of(day) | {"within": within_m}
        body, name = self.get(f"/v1/{route}?{urlencode(params)}"), route.split("/")[-1]
        return lambda: [(row["id"], [number(row[it]) for it in columns.split()]) for row in json.loads(body)[name]]
