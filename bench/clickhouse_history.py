"""ClickHouse for a fleet's history: a table by place and one by object, in partitions of a day.

Each attribute is a column with the codec that suits it. The cells of two resolutions are stored, and the rare attribute
has an index. Projections, which store the counts themselves, are timed apart.
"""

import math
import time
from collections.abc import Callable
from pathlib import Path

from chdb import session

import movement_sql as sql
from clickhouse import distance_m
from workload import (
    DAY_MS,
    MAX_ROWS,
    Activity,
    Contacts,
    Count,
    Counts,
    Fleet,
    FullRow,
    History,
    Loaded,
    Report,
    ReportRow,
    Search,
    Trips,
    Visits,
)

FIXED = {
    "id": "LowCardinality(String) CODEC(ZSTD)",
    "ts": "Int64 CODEC(Delta, ZSTD)",
    "lat_e7": "Int32 CODEC(GCD, Delta, ZSTD)",
    "lon_e7": "Int32 CODEC(GCD, Delta, ZSTD)",
}
STORED_RESOLUTIONS = (7, 8)


def lines_of(fleet: Fleet, events: Path) -> str:
    attributes = ", ".join(f"{name} {type_name}" for name, (type_name, _, _) in fleet.attributes.items())
    return f"file('{events}', JSONEachRow, 'id String, ts Int64, lat Float64, lon Float64, {attributes}')"


def on_day(day: int | None) -> str:
    return "true" if day is None else f"ts >= {day * DAY_MS} AND ts < {(day + 1) * DAY_MS}"


def step_of(count: Count) -> str:
    return f"ts - ts % {count.step_ms}" if count.step_ms else "0 + 0"


def rows(answer: bytes, fleet: Fleet) -> list[FullRow]:
    parsers = [str, int, int, int, *(str if in_sql == "text" else float for *_, in_sql in fleet.attributes.values())]
    lines = (line.split("\t") for line in answer.decode().splitlines())
    return [tuple(parse(text) for parse, text in zip(parsers, line, strict=True)) for line in lines]


def within(lat: float, lon: float, radius_m: int) -> str:
    # Each ring of these cells reaches over 600 m further.
    cells = f"has(h3kRing(geoToH3({lat}, {lon}, 8), {math.ceil(radius_m / 600)}), cell8)"
    return f"{cells} AND abs(lat_e7 - ({round(lat * 1e7)})) < {radius_m * 91}"


def parts(test: str) -> str:
    """The stops and trips of the vans that pass the test.

    Where one stop ends decides where the next may start, which needs a fold. No stop has a leg of over twice its
    radius, so the tracks are first cut at those, and only the events that pass a quick test are folded.
    """
    ahead = sql.STOP_AFTER_MS // sql.REPORT_MS
    e7_m = sql.DEGREE_M / 1e7
    return f"""
        WITH tracks AS (
            SELECT id, arraySort(groupArray((ts, lat_e7 * {e7_m}, lon_e7 * {e7_m}))) AS events
            FROM fleet.track WHERE {test} GROUP BY id
        ), measured AS (
            SELECT id, events.1 AS times, events.2 AS ys, events.3 AS xs,
                arrayMap((y, x, py, px) -> {sql.apart_m("y", "x", "py", "px")},
                    ys, xs, arrayShiftRight(ys, 1), arrayShiftRight(xs, 1)) AS legs,
                arrayMap((leg, gap) -> leg * (gap BETWEEN 1 AND {sql.MAX_GAP_MS}), legs, arrayDifference(times)) AS joined
            FROM tracks
        ), pieces AS (
            SELECT id, first_ms, piece.1 AS t, piece.2 AS ny, piece.3 AS nx, piece.4 AS way, piece.5 AS next_ms
            FROM (
                SELECT id, times[1] AS first_ms, arrayJoin(arraySplit((_, leg) -> leg > {2 * sql.STOP_RADIUS_M},
                    arrayZip(times, ys, xs, arrayCumSum(joined),
                        arrayShiftLeft(times, 1, toInt64(1e15))), legs)) AS piece
                FROM measured
            ) WHERE next_ms[-1] - t[1] >= {sql.STOP_AFTER_MS}
        ), anchored AS (
            SELECT *, arrayFilter(
                (i, at, y, x, later, ly, lx) -> if(later - at = {sql.STOP_AFTER_MS},
                    {sql.apart_m("y", "x", "ly", "lx")} <= {sql.STOP_RADIUS_M}, later - at > {sql.STOP_AFTER_MS}),
                arrayEnumerate(t), t, ny, nx, arrayShiftLeft(t, {ahead}, t[-1]), arrayShiftLeft(ny, {ahead}, ny[-1]),
                arrayShiftLeft(nx, {ahead}, nx[-1])) AS anchors
            FROM pieces
        ), stopped AS (
            SELECT *, arrayFold((found, i) -> if(i > found[-1].2, arrayConcat(found, arrayFilter(
                stop -> t[stop.2] - t[stop.1] >= {sql.STOP_AFTER_MS},
                [(i, toUInt32(i - 2 + arrayFirstIndex(
                    (y, x) -> {sql.apart_m("y", "x", "ny[i]", "nx[i]")} > {sql.STOP_RADIUS_M},
                    arrayPushBack(arraySlice(ny, i), 0), arrayPushBack(arraySlice(nx, i), 0))))])), found),
                anchors, CAST([], 'Array(Tuple(UInt32, UInt32))')) AS stops
            FROM anchored
        ), breaks AS (
            SELECT id, first_ms, arrayJoin(arrayConcat(
                arrayMap(stop -> (t[stop.1], t[stop.2], way[stop.1], way[stop.2], true), stops),
                arrayFilter(gap -> gap.2 - gap.1 > {sql.MAX_GAP_MS},
                    arrayMap((at, later, gone) -> (at, later, gone, gone, false), t, next_ms, way)))) AS break
            FROM stopped
        ), resumed AS (
            SELECT id, break, greatest(first_ms, max(break.2) OVER earlier) AS free_ms, max(break.4) OVER earlier AS free_m
            FROM breaks WINDOW earlier AS (PARTITION BY id ORDER BY break.1 ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
        )
        SELECT id, part.1 AS is_stop, part.2 AS start_ms, part.3 AS end_ms, part.4 AS metres FROM resumed
        ARRAY JOIN [(false, free_ms, break.1, break.3 - free_m), (true, break.1, if(break.5, break.2, 0), 0.)] AS part
        WHERE end_ms > start_ms"""


class ClickHouseHistory(History):
    name = "ClickHouse"

    def __init__(self, work: Path) -> None:
        self.session = session.Session(str(work / "data"))

    def ask(self, text: str) -> bytes:
        return bytes(self.session.query(text, "TSV").bytes())

    def load_fleet(self, fleet: Fleet, events: Path) -> Loaded:
        own = {name: f"{type_name} CODEC({codec})" for name, (type_name, codec, _) in fleet.attributes.items()}
        self.fleet, self.names = fleet, ", ".join(FIXED | own)
        columns = ", ".join(f"{name} {definition}" for name, definition in (FIXED | own).items())
        engine, (rare, _, index) = f"ENGINE MergeTree PARTITION BY intDiv(ts, {DAY_MS})", fleet.rare
        before = time.process_time()
        for statement in [
            "CREATE DATABASE fleet",
            f"""CREATE TABLE fleet.area ({columns}, cell7 UInt64 CODEC(ZSTD), cell8 UInt64 CODEC(ZSTD),
                    PROJECTION events (SELECT cell8, count() GROUP BY cell8),
                    PROJECTION objects (SELECT cell7, uniqExact(id) GROUP BY cell7))
                {engine} ORDER BY (cell8, id, ts) SETTINGS index_granularity = 2048""",
            f"""CREATE TABLE fleet.track ({columns}, INDEX rare {rare} TYPE {index} GRANULARITY 1)
                {engine} ORDER BY (id, ts) SETTINGS index_granularity = 2048""",
            f"CREATE MATERIALIZED VIEW fleet.to_track TO fleet.track AS SELECT {self.names} FROM fleet.area",
            f"""INSERT INTO fleet.area
                SELECT id, ts, round(lat * 1e7), round(lon * 1e7), {", ".join(own)},
                    geoToH3(lat, lon, 7), geoToH3(lat, lon, 8)
                FROM {lines_of(fleet, events)}""",
            "OPTIMIZE TABLE fleet.area FINAL",
            "OPTIMIZE TABLE fleet.track FINAL",
        ]:
            self.ask(statement)
        cpu_s = time.process_time() - before
        return Loaded(cpu_s, int(self.ask("SELECT sum(bytes_on_disk) FROM system.parts WHERE active")))

    def close(self) -> None:
        self.session.close()

    def search(self, search: Search) -> Callable[[], list[FullRow]]:
        tests = [on_day(search.day)]
        if search.id:
            tests.append(f"id = '{search.id}'")
        if search.is_rare:
            tests.append(self.fleet.rare_condition())
        if search.circle:
            lat, lon, radius_m = search.circle
            tests += [within(lat, lon, radius_m), f"{distance_m(lat, lon)} <= {radius_m}"]
        table = "area" if search.circle else "track"
        answer = self.ask(f"SELECT {self.names} FROM fleet.{table} WHERE {' AND '.join(tests)} ORDER BY ts, id")
        return lambda: rows(answer, self.fleet)

    def count(self, count: Count, projections: bool = False) -> Callable[[], Counts]:
        cell, total = f"cell{count.resolution}", "uniqExact(id)" if count.distinct else "count()"
        if count.resolution not in STORED_RESOLUTIONS:
            cell = f"geoToH3(lat_e7 / 1e7, lon_e7 / 1e7, {count.resolution})"
        keys = "step, cell" if count.step_ms else "cell"
        answer = self.ask(
            f"""SELECT {cell} AS cell, {step_of(count)} AS step, {total} FROM fleet.area
                WHERE {on_day(count.day)} AND {count.where} GROUP BY {keys} ORDER BY {keys} LIMIT {MAX_ROWS}
                SETTINGS optimize_use_projections = {projections:d}"""
        )
        return lambda: {(int(cell), int(ts)): int(total) for cell, ts, total in map(bytes.split, answer.splitlines())}

    def report(self, report: Report) -> Callable[[], list[ReportRow]]:
        match report:
            case Trips(id=van):
                text = sql.trips(parts(f"id = '{van}'"))
            case Activity():
                text = sql.activity(parts("true")) + " SETTINGS max_block_size = 2048"
            case Visits(circle=(lat, lon, radius_m)):
                near = f"{within(lat, lon, radius_m + sql.MAX_LEG_M)} AND apart <= {radius_m + sql.MAX_LEG_M}"
                columns = f"id, ts, ({distance_m(lat, lon)} AS apart) <= {radius_m} AS is_in"
                text = sql.visits(f"SELECT {columns} FROM fleet.area WHERE {near}")
            case Contacts(day=day):
                place = f"lat_e7 * {sql.DEGREE_M / 1e7} AS y, lon_e7 * {sql.DEGREE_M / 1e7} AS x"
                points = (
                    f"SELECT id, ts, {place}, intDiv(ts, {sql.REPORT_MS}) AS slot FROM fleet.track WHERE {on_day(day)}"
                )
                text = sql.contacts(points, report)
        answer = self.ask(text)
        lines = (line.split("\t") for line in answer.decode().splitlines())
        return lambda: [(van, list(map(float, numbers))) for van, *numbers in lines]

    def write_csv(self, fleet: Fleet, events: Path, csv: Path) -> None:
        """For PostGIS, with the cells, which it cannot work out. Each object's day is in one piece."""
        self.ask(
            f"""INSERT INTO FUNCTION file('{csv}', CSV)
                SELECT ts, geoToH3(lat, lon, 7), geoToH3(lat, lon, 8), format('POINT({{}} {{}})', lon, lat), id,
                    {", ".join(fleet.attributes)}
                FROM {lines_of(fleet, events)} ORDER BY intDiv(ts, {DAY_MS}), id, ts"""
        )
