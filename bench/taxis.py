"""A fleet like real taxis: on a few shared streets with hot spots, with a fix each minute, in five decimals.

Run by itself, it prints the fleet's shape beside that of the real buses of Austin.
"""

import argparse
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from workload import DAY_MS, EARTH_RADIUS_M, Count, Fleet, Questions, Search

CENTRE = (37.7879, -122.4075)
DEGREE_M = math.radians(EARTH_RADIUS_M)
BLOCK_M = 400
# Where rides start and end: metres north and east, the spread around that, and the share of the rides.
HOT_SPOTS = np.array(
    [
        (0, 0, 0, 0.04),
        (0, 0, 800, 0.41),
        (2000, -800, 500, 0.1),
        (-3200, -1200, 800, 0.15),
        (-1200, -4000, 2400, 0.24),
        (-18_800, 2000, 0, 0.06),
    ]
)
SHIFT_MINUTES = 870
ALARM_SHARE = 5e-5

TAXIS = Fleet(
    kind="taxi",
    attributes={
        "occupied": ("UInt8", "ZSTD", "int2"),
        "alarm": ("LowCardinality(String)", "ZSTD", "text"),
    },
    rare=("alarm", "= 'panic'", "set(4)"),
)


def minutes(taxis: int, first_day: int, days: int) -> Iterator[pd.DataFrame]:
    """Each taxi drives from one hot spot to the next, waits there, and is taken for every other ride."""
    rng, numbers = np.random.default_rng(1), np.arange(taxis)

    def destinations() -> np.ndarray:
        spots = HOT_SPOTS[rng.choice(len(HOT_SPOTS), taxis, p=HOT_SPOTS[:, 3])]
        places = spots[:, :2] + rng.normal(size=(taxis, 2)) * spots[:, 2:3]
        places[:, 1] = np.round(places[:, 1] / BLOCK_M) * BLOCK_M
        return np.asarray(places)

    place, goal, corner = destinations(), destinations(), np.zeros(taxis)
    occupied, waits = np.zeros(taxis, bool), np.zeros(taxis, int)
    shift_start, second = rng.integers(0, 1440, taxis), rng.integers(0, 50, taxis)
    for minute in range(days * 1440):
        works = (minute - shift_start) % 1440 < SHIFT_MINUTES
        # Along its own avenue to a cross street, along that to the goal's avenue, and on to the goal.
        fast = np.where(place[:, 0] < -6000, 4, 1)
        left = rng.gamma(2, 180, taxis) * fast * (works & (waits == 0) & (rng.random(taxis) > 0.1))
        for axis in (0, 1, 0):
            has_turned = place[:, 1] == goal[:, 1]
            target = goal[:, 1] if axis else np.where(has_turned, goal[:, 0], corner)
            step = np.minimum(left, abs(target - place[:, axis]))
            arrives = step == abs(target - place[:, axis])
            place[:, axis] = np.where(arrives, target, place[:, axis] + step * np.sign(target - place[:, axis]))
            left -= step
        arrived = (place == goal).all(axis=1)
        waits = np.where(arrived, rng.geometric(np.where(occupied, 0.25, 0.9)) - 1, np.maximum(waits - 1, 0))
        occupied ^= arrived
        goal[arrived] = destinations()[arrived]
        corner[arrived] = (np.round(np.maximum(place[:, 0], goal[:, 0]) / BLOCK_M) * BLOCK_M)[arrived]

        # Now and then a fix is far off, or is lost.
        noise_m = np.where(rng.random((taxis, 1)) < 1e-5, 50_000, 6)
        north, east = (place + rng.normal(size=(taxis, 2)) * noise_m).T
        fixes = {
            "id": numbers,
            "ts": first_day * DAY_MS + (minute * 60 + second + rng.integers(0, 10, taxis)) * 1000,
            "lat": np.round(CENTRE[0] + north / DEGREE_M, 5),
            "lon": np.round(CENTRE[1] + east / DEGREE_M / math.cos(math.radians(CENTRE[0])), 5),
            "occupied": occupied.astype(int),
            "alarm": rng.random(taxis) < ALARM_SHARE,
        }
        is_sent = works & (rng.random(taxis) > 0.002)
        yield pd.DataFrame({name: values[is_sent] for name, values in fixes.items()})


def write_events(path: Path, taxis: int, days: range) -> Path:
    with path.open("w") as file:
        for fixes in minutes(taxis, days[0], len(days)):
            for number, ts, lat, lon, occupied, alarm in zip(*(fixes[name].tolist() for name in fixes), strict=True):
                attrs = f'"occupied":{occupied}' + ',"alarm":"panic"' * alarm
                file.write(f'{{"kind":"taxi","id":"sim/{number:08}","ts":{ts},"lat":{lat},"lon":{lon},{attrs}}}\n')
    return path


def reads(taxis: int, days: range, turns: int) -> Questions:
    return {
        "one track": [Search(id=f"sim/{turn * 37 % taxis:08}") for turn in range(turns)],
        "100 m circle at the busiest place": [Search(circle=(*CENTRE, 100))] * 6,
        "500 m around it, one day": [
            Search(day=days[turn % len(days)], circle=(*CENTRE, 500)) for turn in range(turns)
        ],
        **{f"counts at resolution {resolution}": [Count(resolution=resolution)] * 4 for resolution in range(5, 11)},
        "counts at 8 where occupied = 1": [Count(where="occupied = 1")] * 6,
        "counts at 7 by the hour": [Count(resolution=7, step_ms=3_600_000)] * 6,
        "alarm = 'panic'": [Search(is_rare=True)] * 6,
    }


def shape(fixes: pd.DataFrame) -> dict[str, float]:
    fixes = fixes.sort_values(["id", "ts"])
    north, east = fixes.lat * DEGREE_M, fixes.lon * DEGREE_M * math.cos(math.radians(fixes.lat.median()))
    squares = fixes.groupby([north // 100, east // 100]).size().sort_values(ascending=False) / len(fixes)
    same = fixes.id == fixes.id.shift()
    leg_m, gap_s = np.hypot(north.diff(), east.diff())[same], fixes.ts.diff()[same] / 1000
    return {
        "seconds between fixes, median": gap_s.median(),
        "metres a minute, median": (leg_m / gap_s * 60).median(),
        "% of legs under 25 m": (leg_m < 25).mean() * 100,
        "% of fixes in the busiest 100 m square": squares.iloc[0] * 100,
        "% in the busiest hundredth of the squares": squares.iloc[: len(squares) // 100].sum() * 100,
        "squares that hold half of the fixes": (squares.cumsum() < 0.5).sum(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("buses", type=Path, help="the folder with the buses' daily CSV files")
    buses = pd.concat(pd.read_csv(file) for file in sorted(parser.parse_args().buses.glob("*.csv.gz")))
    buses = buses.rename(columns={"vehicle_id": "id", "latitude": "lat", "longitude": "lon"})
    buses["ts"] = pd.to_datetime(buses.timestamp, utc=True).dt.as_unit("ms").astype("int64")
    taxis = pd.concat(minutes(100, 0, 1), ignore_index=True)
    print(pd.DataFrame({"taxis": shape(taxis), "buses": shape(buses.reset_index(drop=True))}).round(1))


if __name__ == "__main__":
    main()
