"""ClickHouse for the vans: a table by place and one by object, in partitions of a day.

Each attribute is a column with the codec that suits it. Both cells that are counted are stored, and the speed has an
index of its bounds. Projections, which store the counts themselves, are timed apart.
"""

import math
import time
from collections.abc import Callable
from pathlib import Path

from chdb import session

from clickhouse import distance_m
from workload import DAY_MS, Count, History, Loaded, Search, VanRow

COLUMNS = {
    "id": "LowCardinality(String) CODEC(ZSTD)",
    "ts": "Int64 CODEC(Delta, ZSTD)",
    "lat_e7": "Int32 CODEC(GCD, Delta, ZSTD)",
    "lon_e7": "Int32 CODEC(GCD, Delta, ZSTD)",
    "speed": "Decimal32(1) CODEC(ZSTD)",
    "heading": "UInt16 CODEC(Delta, ZSTD)",
    "odometer": "Decimal32(2) CODEC(Delta, ZSTD)",
    "driver": "LowCardinality(String) CODEC(ZSTD)",
    "status": "LowCardinality(String) CODEC(ZSTD)",
}
NAMES = ", ".join(COLUMNS)
GIVEN = """id String, ts Int64, lat Float64, lon Float64, speed Decimal32(1), heading UInt16, odometer Decimal32(2),
    driver String, status String"""


def on_day(day: int | None) -> str:
    return "true" if day is None else f"ts >= {day * DAY_MS} AND ts < {(day + 1) * DAY_MS}"


def rows(answer: bytes) -> list[VanRow]:
    lines = (line.split("\t") for line in answer.decode().splitlines())
    return [
        (name, int(ts), int(lat), int(lon), float(speed), int(heading), float(odometer), driver, status)
        for name, ts, lat, lon, speed, heading, odometer, driver, status in lines
    ]


class ClickHouseVans(History):
    name = "ClickHouse"

    def __init__(self, work: Path) -> None:
        self.session = session.Session(str(work / "data"))

    def ask(self, sql: str) -> bytes:
        return bytes(self.session.query(sql, "TSV").bytes())

    def load_vans(self, events: Path) -> Loaded:
        columns = ", ".join(f"{name} {definition}" for name, definition in COLUMNS.items())
        engine = f"ENGINE MergeTree PARTITION BY intDiv(ts, {DAY_MS})"
        before = time.process_time()
        for statement in [
            "CREATE DATABASE vans",
            f"""CREATE TABLE vans.area ({columns}, cell7 UInt64 CODEC(ZSTD), cell8 UInt64 CODEC(ZSTD),
                    PROJECTION events (SELECT cell8, count() GROUP BY cell8),
                    PROJECTION objects (SELECT cell7, uniqExact(id) GROUP BY cell7))
                {engine} ORDER BY (cell8, id, ts) SETTINGS index_granularity = 2048""",
            f"""CREATE TABLE vans.track ({columns}, INDEX speeds speed TYPE minmax GRANULARITY 1)
                {engine} ORDER BY (id, ts) SETTINGS index_granularity = 2048""",
            f"CREATE MATERIALIZED VIEW vans.to_track TO vans.track AS SELECT {NAMES} FROM vans.area",
            f"""INSERT INTO vans.area
                SELECT id, ts, round(lat * 1e7), round(lon * 1e7), speed, heading, odometer, driver, status,
                    geoToH3(lat, lon, 7), geoToH3(lat, lon, 8)
                FROM file('{events}', JSONEachRow, '{GIVEN}')""",
            "OPTIMIZE TABLE vans.area FINAL",
            "OPTIMIZE TABLE vans.track FINAL",
        ]:
            self.ask(statement)
        cpu_s = time.process_time() - before
        return Loaded(cpu_s, int(self.ask("SELECT sum(bytes_on_disk) FROM system.parts WHERE active")))

    def close(self) -> None:
        self.session.close()

    def search(self, search: Search) -> Callable[[], list[VanRow]]:
        tests = [on_day(search.day)]
        if search.id:
            tests.append(f"id = '{search.id}'")
        if search.speed_over:
            tests.append(f"speed > {search.speed_over}")
        if search.circle:
            lat, lon, radius_m = search.circle
            tests += [
                # Each ring of these cells reaches over 600 m further.
                f"has(h3kRing(geoToH3({lat}, {lon}, 8), {math.ceil(radius_m / 600)}), cell8)",
                f"abs(lat_e7 - ({round(lat * 1e7)})) < {radius_m * 91}",
                f"{distance_m(lat, lon)} <= {radius_m}",
            ]
        table = "area" if search.circle else "track"
        answer = self.ask(f"SELECT {NAMES} FROM vans.{table} WHERE {' AND '.join(tests)} ORDER BY ts, id")
        return lambda: rows(answer)

    def count(self, count: Count, projections: bool = False) -> Callable[[], dict[int, int]]:
        cell, total = f"cell{count.resolution}", "uniqExact(id)" if count.distinct else "count()"
        answer = self.ask(
            f"""SELECT {cell}, {total} FROM vans.area WHERE {on_day(count.day)} GROUP BY {cell}
                SETTINGS optimize_use_projections = {projections:d}"""
        )
        return lambda: {int(cell): int(count) for cell, count in map(bytes.split, answer.splitlines())}

    def count_by_projection(self, count: Search | Count) -> Callable[[], dict[int, int]]:
        assert isinstance(count, Count)
        return self.count(count, projections=True)

    def write_csv(self, events: Path, csv: Path) -> None:
        """For PostGIS, with the cells, which it cannot work out. Each van's day is in one piece."""
        self.ask(
            f"""INSERT INTO FUNCTION file('{csv}', CSV)
                SELECT ts, geoToH3(lat, lon, 7), geoToH3(lat, lon, 8), speed, odometer, heading,
                    format('POINT({{}} {{}})', lon, lat), id, driver, status
                FROM file('{events}', JSONEachRow, '{GIVEN}') ORDER BY intDiv(ts, {DAY_MS}), id, ts"""
        )
