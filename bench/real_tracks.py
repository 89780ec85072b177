"""Holds the reports on real buses and birds against MovingPandas and PostGIS, and fails where a difference is not the
one that docs/movement.md explains. Its argument is the directory of the sample files."""

import json
import math
import statistics
import subprocess
import sys
import tempfile
import warnings
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import pandas

from hexwake import BINARY, Hexwake, number
from postgis import PostGis
from workload import EARTH_RADIUS_M

with warnings.catch_warnings(action="ignore"):
    import movingpandas

FILES = {"bus": ["bus-liverpool-2026.csv", "--id", "vehicle_id"], "bird": ["movebank-o-assen-2019.csv.gz"]}
# The birds report each half hour or less often.
MAX_GAP_S = {"bus": 600, "bird": 7200}
STOP_AFTER_S = {"bus": 120, "bird": 3600}
WITHIN_M = {"bus": 100, "bird": 4500}
CORRIDOR_M = 10


def ask(hexwake: Hexwake, route: str, kind: str, **params: object) -> list[dict[str, Any]]:
    path = {} if route == "events" else {"max_gap": f"{MAX_GAP_S[kind]}s"}
    query = urlencode({"kind": kind, "limit": 100_000, "consistency": "strong", **path, **params})
    rows: list[dict[str, Any]] = json.loads(hexwake.get(f"/v1/{route}?{query}"))[route.split("/")[-1]]
    return rows


def check(what: str, holds: bool) -> None:
    print(what)
    if not holds:
        sys.exit("that is not as documented")


def beside_movingpandas(hexwake: Hexwake, kind: str, events: list[dict[str, Any]]) -> None:
    frame = pandas.DataFrame(events).assign(second=lambda it: it.ts.map(number))
    frame = frame.assign(ts=lambda it: pandas.to_datetime(it.ts).dt.tz_localize(None))
    tracks = movingpandas.TrajectoryCollection(frame, "id", t="ts", x="lon", y="lat")
    pieces = movingpandas.ObservationGapSplitter(tracks).split(gap=timedelta(seconds=MAX_GAP_S[kind]))
    theirs_m = sum(piece.get_length() for piece in pieces)
    whole_m = sum(trip["distance_m"] for trip in ask(hexwake, "trips", kind, stop_after="999d"))
    after = f"{STOP_AFTER_S[kind]}s"
    moving_m = sum(trip["distance_m"] for trip in ask(hexwake, "trips", kind, stop_after=after))
    # At 53° north, the ellipsoid is 0.08% longer than the sphere to the north and 0.33% to the east.
    check(
        f"{kind}: {whole_m:,.0f} m of path, and {moving_m:,.0f} without stops; MovingPandas {theirs_m:,.0f}",
        1.0007 < theirs_m / whole_m < 1.0035,
    )

    def their_stops(diameter_m: int) -> list[tuple[str, float, float]]:
        detector = movingpandas.TrajectoryStopDetector(tracks)
        found = detector.get_stop_time_ranges(diameter_m, timedelta(seconds=STOP_AFTER_S[kind]))
        return [(stop.traj_id, stop.t_0.timestamp(), stop.t_n.timestamp()) for stop in found]

    def shared(some: list[tuple[str, float, float]], others: list[tuple[str, float, float]]) -> int:
        return sum(any(a[0] == b[0] and a[1] <= b[2] and b[1] <= a[2] for b in others) for a in some)

    def hours(stops: list[tuple[str, float, float]]) -> str:
        return f"{len(stops)} stops of {sum(end - start for _, start, end in stops) / 3600:,.1f} h"

    def reach_m(stop: tuple[str, float, float]) -> float:
        own = frame[(frame.id == stop[0]) & frame.second.between(stop[1], stop[2])]
        north, east = own.lat - own.lat.iloc[0], (own.lon - own.lon.iloc[0]) * math.cos(math.radians(own.lat.iloc[0]))
        return math.radians(EARTH_RADIUS_M) * math.sqrt((north**2 + east**2).max())

    found = ask(hexwake, "stops", kind, stop_after=after)
    ours = [(stop["id"], number(stop["start"]), number(stop["end"])) for stop in found]
    narrow, wide = their_stops(100), their_stops(200)
    check(
        f"{kind}: {hours(ours)}; MovingPandas {hours(narrow)} at 100 m, of which {shared(narrow, ours)} overlap one of "
        f"ours, and {hours(wide)} at 200 m, which overlap {shared(ours, wide)} of ours",
        len(narrow) > 0 and all(shared([stop], ours) or reach_m(stop) > 100 for stop in narrow),
    )


def beside_postgis(hexwake: Hexwake, postgis: PostGis, kind: str, events: list[dict[str, Any]]) -> None:
    run = postgis.connection.execute
    run("DROP TABLE IF EXISTS fixes, legs")
    run("CREATE TABLE fixes (id text, t float8, place geometry(Point, 4326))")
    with postgis.connection.cursor().copy("COPY fixes FROM STDIN") as copy:
        for event in events:
            copy.write_row((event["id"], number(event["ts"]), f"POINT({event['lon']} {event['lat']})"))
    flat = f"+proj=aeqd +R={EARTH_RADIUS_M} +lat_0={events[0]['lat']} +lon_0={events[0]['lon']}"

    def timed(place: str, time: str) -> str:
        return f"ST_Force3DM(ST_Transform({place}, '+proj=longlat +R={EARTH_RADIUS_M}', '{flat}'), {time})"

    run(
        f"""CREATE TABLE legs AS SELECT id, t, t1, ST_MakeLine(place, place1)::geography AS way,
                ST_MakeLine({timed("place", "t")}, {timed("place1", "t1")}) AS motion
            FROM (
                SELECT *, lead(t) OVER w AS t1, lead(place) OVER w AS place1
                FROM (SELECT DISTINCT ON (id, t) * FROM fixes ORDER BY id, t, ST_Y(place), ST_X(place)) AS fixes
                WINDOW w AS (PARTITION BY id ORDER BY t)
            ) AS pairs WHERE t1 - t <= {MAX_GAP_S[kind]}""".encode()
    )

    lon, lat = (statistics.median(event[axis] for event in events) for axis in ["lon", "lat"])
    line = json.dumps({"type": "LineString", "coordinates": [[lon - 0.02, lat + 0.02], [lon + 0.02, lat - 0.02]]})
    near = f"ST_GeomFromGeoJSON('{line}')::geography, {CORRIDOR_M}, false"
    counts: dict[str, int] = dict(
        run(f"SELECT id, count(*) FROM fixes WHERE ST_DWithin(place::geography, {near}) GROUP BY id".encode())
    )
    passed = {name: 0 for (name,) in run(f"SELECT id FROM legs WHERE ST_DWithin(way, {near})".encode())} | counts
    ours = {row["id"]: row["count"] for row in ask(hexwake, "objects", kind, line=line, radius=CORRIDOR_M, path="true")}
    check(
        f"{kind}: {sum(counts.values())} events of {len(counts)} objects in the corridor, and {len(passed)} paths",
        ours == passed != {},
    )

    contacts, worst_m = 0, 0.0
    for subject in sorted({event["id"] for event in events}):
        found = ask(hexwake, f"objects/{kind}/{subject}/contacts", kind, within=WITHIN_M[kind])
        least_m = [float("inf")] * len(found)
        approaches = """SELECT b.id, ST_ClosestPointOfApproach(a.motion, b.motion), ST_DistanceCPA(a.motion, b.motion)
            FROM legs AS a JOIN legs AS b ON a.id <> b.id AND a.t <= b.t1 AND b.t <= a.t1 WHERE a.id = %s"""
        for other, time, apart_m in run(approaches, [subject]):
            holds = [
                row["id"] == other and number(row["start"]) - 0.01 <= time <= number(row["end"]) + 0.01 for row in found
            ]
            if any(holds) != (apart_m <= WITHIN_M[kind]):
                sys.exit(f"PostGIS has {subject} and {other} {apart_m} m apart at {time}, and Hexwake disagrees")
            if any(holds):
                least_m[holds.index(True)] = min(least_m[holds.index(True)], apart_m)
        contacts += len(found)
        worst_m = max([worst_m, *(abs(row["min_distance_m"] - it) for row, it in zip(found, least_m, strict=True))])
    check(
        f"{kind}: {contacts // 2} contacts, whose least distances agree to {worst_m:.3f} m",
        contacts > 0 and worst_m < 0.02,
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        work.chmod(0o755)
        (work / "postgis").mkdir()
        with closing(Hexwake(work)) as hexwake, closing(PostGis(work / "postgis")) as postgis:
            hexwake.serve()
            postgis.connection.execute("CREATE EXTENSION postgis")
            for kind, (file, *options) in FILES.items():
                path = Path(sys.argv[1], file)
                subprocess.run([BINARY, "import", path, "--kind", kind, "--url", hexwake.url, *options], check=True)
                events = ask(hexwake, "events", kind, attrs="")
                beside_movingpandas(hexwake, kind, events)
                beside_postgis(hexwake, postgis, kind, events)


if __name__ == "__main__":
    main()
