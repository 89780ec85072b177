"""PostGIS for the vans: partitions of a day, indexes by place, object and speed, and both counted cells stored."""

import json
import math
import time
from collections.abc import Callable
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path

from clickhouse_vans import ClickHouseVans, on_day
from postgis import PostGis
from server import cpu_s
from workload import DAY_MS, Count, History, Loaded, Search, VanRow


def write_csv(work: Path, events: Path, csv: Path) -> None:
    with closing(ClickHouseVans(work)) as converter:
        converter.write_csv(events, csv)


class PostGisVans(PostGis, History):
    def load_vans(self, events: Path) -> Loaded:
        csv = self.work / "events.csv"
        with events.open() as lines:
            first_day = json.loads(lines.readline())["ts"] // DAY_MS
        # In a process of its own, since each can have only one ClickHouse open.
        with get_context("spawn").Pool(1) as pool:
            pool.apply(write_csv, (self.work / "converter", events, csv))
        processes = [self.server.process.pid, self.connection.info.backend_pid]
        before = sum(map(cpu_s, processes))
        for statement in [
            "CREATE EXTENSION postgis",
            """CREATE TABLE vans (ts int8, cell7 int8, cell8 int8, speed float8, odometer float8, heading int2,
                   place geometry(Point), id text, driver text, status text) PARTITION BY RANGE (ts)""",
            *(
                f"CREATE TABLE day{day} PARTITION OF vans FOR VALUES FROM ({day * DAY_MS}) TO ({(day + 1) * DAY_MS})"
                for day in range(first_day, int(time.time() * 1000) // DAY_MS + 2)
            ),
            f"COPY vans FROM '{csv}' (FORMAT csv)",
            "CREATE INDEX ON vans USING gist (place)",
            "CREATE INDEX ON vans (id)",
            "CREATE INDEX ON vans (speed)",
            "VACUUM (FREEZE, ANALYZE) vans",
            "CHECKPOINT",
        ]:
            self.connection.execute(statement.encode(), prepare=False)
        used_s = sum(map(cpu_s, processes)) - before
        csv.unlink()
        sizes = self.connection.execute("SELECT sum(pg_total_relation_size(relid)) FROM pg_partition_tree('vans')")
        return Loaded(used_s, int(sizes.fetchall()[0][0]))

    def search(self, search: Search) -> Callable[[], list[VanRow]]:
        tests = [on_day(search.day)]
        if search.id:
            tests.append(f"id = '{search.id}'")
        if search.speed_over:
            tests.append(f"speed > {search.speed_over}")
        if search.circle:
            lat, lon, radius_m = search.circle
            centre, north = f"ST_Point({lon}, {lat})", radius_m / 111_000
            tests += [
                f"place && ST_Expand({centre}, {north / math.cos(math.radians(lat))}, {north})",
                f"ST_DWithin(place::geography, {centre}::geography, {radius_m}, false)",
            ]
        sql = f"""SELECT id, ts, ST_Y(place), ST_X(place), speed, heading, odometer, driver, status FROM vans
                  WHERE {" AND ".join(tests)} ORDER BY ts, id"""
        answer = self.connection.execute(sql.encode(), binary=True, prepare=False)
        return lambda: [(*row[:2], round(row[2] * 1e7), round(row[3] * 1e7), *row[4:]) for row in answer]

    def count(self, count: Count) -> Callable[[], dict[int, int]]:
        cell = f"cell{count.resolution}"
        # This is faster than count(DISTINCT id), which sorts.
        rows = f"SELECT {f'DISTINCT id, {cell}' if count.distinct else cell} FROM vans WHERE {on_day(count.day)}"
        sql = f"SELECT {cell}, count(*) FROM ({rows}) AS rows GROUP BY {cell}"
        answer = self.connection.execute(sql.encode(), binary=True, prepare=False)
        return lambda: {cell: total for cell, total in answer}
