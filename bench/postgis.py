"""PostGIS: rows in the order of places, indexes built after the load, and prepared statements."""

import math
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import psycopg

from clickhouse import write_csv
from server import Server, cpu_s, free_port
from workload import KINDS, RADIUS_M, Loaded, Question, Row, System

SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "shared_buffers": "4GB",
    "maintenance_work_mem": "1GB",
    "work_mem": "64MB",
    "random_page_cost": "1.1",
    "wal_level": "minimal",
    "max_wal_senders": "0",
    "jit": "off",
}
ROW = "id, ts, ST_Y(place), ST_X(place)"


class PostGis(System):
    name = "PostGIS"

    def __init__(self, work: Path) -> None:
        programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        # It refuses to run as root.
        user = "postgres" if os.geteuid() == 0 else None
        if user:
            shutil.chown(work, user)
        initialise = [str(programs / "initdb"), "-D", "data", "-U", "bench", "-A", "trust", "--locale=C", "-E", "UTF8"]
        subprocess.run(initialise, user=user, cwd=work, check=True, stdout=subprocess.DEVNULL)
        self.work, port = work, free_port()
        options = [f"--{name}={value}" for name, value in SETTINGS.items()]
        self.server = Server([str(programs / "postgres"), "-D", "data", "-p", str(port), *options], work / "log", user)

        def connect() -> None:
            address = f"host=127.0.0.1 port={port} user=bench dbname=postgres"
            self.connection = psycopg.connect(address, autocommit=True, prepare_threshold=0)

        self.server.wait_for(connect, psycopg.OperationalError)

    def load(self, events: Path, rich: bool) -> Loaded:
        write_csv(self.work / "converter", events, self.work / "events.csv")
        self.connection.execute("CREATE EXTENSION postgis")
        processes = [self.server.process.pid, self.connection.info.backend_pid]
        before = sum(map(cpu_s, processes))
        with self.connection.transaction():
            for statement in [
                "CREATE TABLE events (kind text, id text, ts int8, cell int8, place geometry(Point))",
                f"COPY events FROM '{self.work}/events.csv' (FORMAT csv, FREEZE)",
                *(f"CREATE INDEX ON events USING gist (place) WHERE kind = '{kind}'" for kind in KINDS),
                "CREATE INDEX ON events USING brin (place)",
                "CREATE INDEX ON events (id, ts)",
                """CREATE TABLE latest AS SELECT id, ST_SetSRID(place, 4326)::geography AS place
                   FROM (SELECT id, max(ts) AS ts FROM events GROUP BY id) AS newest JOIN events USING (id, ts)""",
                "CREATE INDEX ON latest USING gist (place)",
                "ANALYZE",
            ]:
                self.connection.execute(statement.encode(), prepare=False)
        used_s = sum(map(cpu_s, processes)) - before
        (self.work / "events.csv").unlink()
        sizes = self.connection.execute("SELECT pg_total_relation_size('events') + pg_total_relation_size('latest')")
        return Loaded(used_s, sizes.fetchall()[0][0])

    def close(self) -> None:
        self.connection.close()
        self.server.stop()

    def rows(self, sql: str, *values: object) -> Callable[[], list[Row]]:
        answer = self.connection.execute(sql.encode(), values, binary=True)
        return lambda: [(name, ts, round(lat * 1e7), round(lon * 1e7)) for name, ts, lat, lon in answer]

    def radius(self, question: Question) -> Callable[[], list[Row]]:
        north = RADIUS_M / 111_000
        return self.rows(
            f"""SELECT {ROW} FROM events WHERE kind = '{question.kind}' AND place && ST_Expand(ST_Point(%s, %s), %s, %s)
                AND ST_DWithin(place::geography, ST_Point(%s, %s)::geography, {RADIUS_M}, false) ORDER BY ts, id""",
            *(question.lon, question.lat, north / math.cos(math.radians(question.lat)), north),
            *(question.lon, question.lat),
        )

    def track(self, question: Question) -> Callable[[], list[Row]]:
        return self.rows(f"SELECT {ROW} FROM events WHERE id = %s ORDER BY ts", question.id)

    def heat_map(self, question: Question) -> Callable[[], dict[int, int]]:
        sql = "SELECT cell, count(*) FROM events WHERE place && ST_MakeEnvelope(%s, %s, %s, %s) GROUP BY cell"
        answer = self.connection.execute(sql, question.city, binary=True)
        return lambda: {cell: count for cell, count in answer}

    def nearest(self, question: Question) -> Callable[[], list[str]]:
        sql = "SELECT id FROM latest ORDER BY place <-> ST_Point(%s, %s)::geography LIMIT 10"
        answer = self.connection.execute(sql, (question.lon, question.lat), binary=True)
        return lambda: [name for (name,) in answer]
