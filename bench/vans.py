"""A fleet of vans that report each 20 seconds, with attributes."""

import random
import subprocess
from pathlib import Path

from hexwake import BINARY
from workload import CITIES, Activity, Contacts, Count, Fleet, Questions, Search, Trips, Visits

REPORTS_A_DAY = 1800

VANS = Fleet(
    kind="van",
    attributes={
        "speed": ("Decimal32(1)", "ZSTD", "float8"),
        "heading": ("UInt16", "Delta, ZSTD", "int2"),
        "odometer": ("Decimal32(2)", "Delta, ZSTD", "float8"),
        "driver": ("LowCardinality(String)", "ZSTD", "text"),
        "status": ("LowCardinality(String)", "ZSTD", "text"),
    },
    rare=("speed", "> 66", "minmax"),
    is_live=True,
)


def write_events(path: Path, vans: int, first_day: int, reports: int) -> Path:
    options = ["--objects", str(vans), "--first-day", str(first_day), "--events", str(vans * reports)]
    with path.open("w") as file:
        subprocess.run([BINARY, "bench-events", "--scenario", "vans", *options], stdout=file, check=True)
    return path


def reads(vans: int, day: int, turns: int) -> Questions:
    rng, (lat, lon) = random.Random(1), CITIES[1]
    places = [(round(rng.gauss(lat, 0.03), 6), round(rng.gauss(lon, 0.04), 6)) for _ in range(turns)]
    return {
        "one track": [Search(id=f"sim/{rng.randrange(vans):08}") for _ in range(turns)],
        "100 m circle": [Search(circle=(*place, 100)) for place in places],
        "1 km circle, one day": [Search(day=day, circle=(*place, 1000)) for place in places],
        "heat map, resolution 8": [Count()] * 6,
        "heat map, resolution 10": [Count(resolution=10)] * 3,
        "heat map at 8 where speed > 30": [Count(where="speed > 30")] * 4,
        "heat map at 7 by the hour": [Count(resolution=7, step_ms=3_600_000)] * 4,
        "distinct objects, resolution 7": [Count(resolution=7, distinct=True)] * 6,
        "speed > 66": [Search(is_rare=True)] * 6,
        "one van's trips": [Trips(f"sim/{rng.randrange(vans):08}") for _ in range(turns)],
        "the fleet's daily activity": [Activity()] * 4,
        "visits to a 100 m circle": [Visits((*place, 100)) for place in places],
        "one van's contacts in a day": [Contacts(f"sim/{rng.randrange(vans):08}", day, 100) for _ in range(turns)],
    }
