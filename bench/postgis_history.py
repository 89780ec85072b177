"""PostGIS for a fleet: partitions of a day, indexes by place, object and the rare attribute, and two cells stored."""

import json
import math
import time
from collections.abc import Callable
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path

import movement_sql as sql
from clickhouse_history import STORED_RESOLUTIONS, ClickHouseHistory, on_day, step_of
from postgis import PostGis
from server import cpu_s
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

PLACE = f"ST_Y(place) * {sql.DEGREE_M} AS y, ST_X(place) * {sql.DEGREE_M} AS x"
# Where one stop ends decides where the next may start, which needs a loop.
PARTS = f"""
    CREATE FUNCTION parts(t int8[], y float8[], x float8[])
    RETURNS TABLE (is_stop bool, start_ms int8, end_ms int8, metres float8) IMMUTABLE PARALLEL SAFE AS $$
    DECLARE n int := cardinality(t); i int := 1; j int; since int := 1; way float8 := 0; leg float8;
    BEGIN
        WHILE i <= n LOOP
            j := i;
            leg := coalesce({sql.apart_m("y[i]", "x[i]", "y[i + 1]", "x[i + 1]")}, 1e9);
            IF leg <= {sql.STOP_RADIUS_M} THEN
                j := i + 1;
                WHILE {sql.apart_m("y[i]", "x[i]", "y[j + 1]", "x[j + 1]")} <= {sql.STOP_RADIUS_M} LOOP j := j + 1; END LOOP;
            END IF;
            IF t[j] - t[i] >= {sql.STOP_AFTER_MS} THEN
                IF since < i THEN is_stop := false; start_ms := t[since]; end_ms := t[i]; metres := way; RETURN NEXT; END IF;
                is_stop := true; start_ms := t[i]; end_ms := t[j]; metres := 0; RETURN NEXT;
                i := j; since := j; way := 0;
                leg := {sql.apart_m("y[i]", "x[i]", "y[i + 1]", "x[i + 1]")};
            END IF;
            IF t[i + 1] - t[i] <= {sql.MAX_GAP_MS} THEN
                way := way + leg;
            ELSE
                IF since < i THEN is_stop := false; start_ms := t[since]; end_ms := t[i]; metres := way; RETURN NEXT; END IF;
                since := i + 1; way := 0;
            END IF;
            i := i + 1;
        END LOOP;
    END $$ LANGUAGE plpgsql"""


def parts(vans: str) -> str:
    """The stops and trips of the vans that a query lists."""
    track = f"SELECT ts, {PLACE} FROM events WHERE id = listed.id ORDER BY ts"
    arrays = f"SELECT array_agg(ts) AS t, array_agg(y) AS y, array_agg(x) AS x FROM ({track}) AS track"
    return f"SELECT id, found.* FROM ({vans}) AS listed, LATERAL ({arrays}) AS arrays, parts(t, y, x) AS found"


def in_box(lat: float, lon: float, radius_m: int) -> str:
    north = radius_m / 111_000
    return f"place && ST_Expand(ST_Point({lon}, {lat}), {north / math.cos(math.radians(lat))}, {north})"


def write_csv(work: Path, fleet: Fleet, events: Path, csv: Path) -> None:
    with closing(ClickHouseHistory(work)) as converter:
        converter.write_csv(fleet, events, csv)


class PostGisHistory(PostGis, History):
    def load_fleet(self, fleet: Fleet, events: Path) -> Loaded:
        self.fleet, csv = fleet, self.work / "events.csv"
        own = ", ".join(f"{name} {in_sql}" for name, (*_, in_sql) in fleet.attributes.items())
        with events.open() as lines:
            first_day = json.loads(lines.readline())["ts"] // DAY_MS
        # In a process of its own, since each can have only one ClickHouse open.
        with get_context("spawn").Pool(1) as pool:
            pool.apply(write_csv, (self.work / "converter", fleet, events, csv))
        processes = [self.server.process.pid, self.connection.info.backend_pid]
        before = sum(map(cpu_s, processes))
        for statement in [
            "CREATE EXTENSION postgis",
            f"""CREATE TABLE events (ts int8, cell7 int8, cell8 int8, place geometry(Point), id text, {own})
                    PARTITION BY RANGE (ts)""",
            *(
                f"CREATE TABLE day{day} PARTITION OF events FOR VALUES FROM ({day * DAY_MS}) TO ({(day + 1) * DAY_MS})"
                for day in range(first_day, int(time.time() * 1000) // DAY_MS + 2)
            ),
            f"COPY events FROM '{csv}' (FORMAT csv)",
            "CREATE INDEX ON events USING gist (place)",
            "CREATE INDEX ON events (id)",
            f"CREATE INDEX ON events ({fleet.rare[0]})",
            "CREATE TABLE fleet WITH (parallel_workers = 2) AS SELECT DISTINCT id FROM events",
            PARTS,
            "VACUUM (FREEZE, ANALYZE) events",
            "CHECKPOINT",
        ]:
            self.connection.execute(statement.encode(), prepare=False)
        used_s = sum(map(cpu_s, processes)) - before
        csv.unlink()
        sizes = self.connection.execute("SELECT sum(pg_total_relation_size(relid)) FROM pg_partition_tree('events')")
        return Loaded(used_s, int(sizes.fetchall()[0][0]))

    def search(self, search: Search) -> Callable[[], list[FullRow]]:
        tests = [on_day(search.day)]
        if search.id:
            tests.append(f"id = '{search.id}'")
        if search.is_rare:
            tests.append(self.fleet.rare_condition())
        if search.circle:
            lat, lon, radius_m = search.circle
            centre = f"ST_Point({lon}, {lat})::geography"
            tests += [in_box(lat, lon, radius_m), f"ST_DWithin(place::geography, {centre}, {radius_m}, false)"]
        text = f"""SELECT id, ts, ST_Y(place), ST_X(place), {", ".join(self.fleet.attributes)} FROM events
                  WHERE {" AND ".join(tests)} ORDER BY ts, id"""
        answer = self.connection.execute(text.encode(), binary=True, prepare=False)
        return lambda: [(*row[:2], round(row[2] * 1e7), round(row[3] * 1e7), *row[4:]) for row in answer]

    def count(self, count: Count) -> Callable[[], Counts] | None:
        if count.resolution not in STORED_RESOLUTIONS:
            return None
        # This is faster than count(DISTINCT id), which sorts.
        columns = f"{'DISTINCT id, ' * count.distinct}cell{count.resolution} AS cell, {step_of(count)} AS step"
        rows = f"SELECT {columns} FROM events WHERE {on_day(count.day)} AND {count.where}"
        text = f"SELECT cell, step, count(*) FROM ({rows}) AS rows GROUP BY 1, 2 ORDER BY 2, 1 LIMIT {MAX_ROWS}"
        answer = self.connection.execute(text.encode(), binary=True, prepare=False)
        return lambda: {(cell, ts): total for cell, ts, total in answer}

    def report(self, report: Report) -> Callable[[], list[ReportRow]]:
        match report:
            case Trips(id=van):
                text = sql.trips(parts(f"SELECT '{van}' AS id"))
            case Activity():
                text = sql.activity(parts("SELECT id FROM fleet"))
            case Visits(circle=(lat, lon, radius_m)):
                apart = sql.apart_m("y", "x", f"({lat * sql.DEGREE_M})", f"({lon * sql.DEGREE_M})")
                near = f"SELECT id, ts, {PLACE} FROM events WHERE {in_box(lat, lon, radius_m + sql.MAX_LEG_M)}"
                text = sql.visits(f"SELECT id, ts, ({apart} <= {radius_m})::int AS is_in FROM ({near}) AS boxed")
            case Contacts(day=day):
                points = f"SELECT id, ts, {PLACE}, ts / {sql.REPORT_MS} AS slot FROM events WHERE {on_day(day)}"
                text = sql.contacts(points, report)
        answer = self.connection.execute(text.encode(), binary=True, prepare=False)
        return lambda: [(van, list(map(float, numbers))) for van, *numbers in answer]
