"""The parts of the reports on movement that are the same SQL in ClickHouse and in PostGIS.

They use what is known of the vans, and Hexwake may not: each reports every 20 s, never drives over 410 m in that time,
is not on its way at midnight, and stays where the Earth is as good as flat.
"""

import math

from workload import DAY_MS, EARTH_RADIUS_M, Contacts

REPORT_MS = 20_000
MAX_LEG_M = 450
DEGREE_M = math.radians(EARTH_RADIUS_M)
STOP_RADIUS_M = 100
STOP_AFTER_MS = 300_000
MAX_GAP_MS = 600_000


def apart_m(y: str, x: str, other_y: str, other_x: str) -> str:
    """`y` and `x` are a latitude and a longitude, times `DEGREE_M`."""
    north, east = f"({y} - {other_y})", f"({x} - {other_x}) * cos(({y} + {other_y}) / {2 * EARTH_RADIUS_M})"
    return f"sqrt({north} * {north} + {east} * {east})"


def trips(parts: str) -> str:
    """`parts` has the `id`, `is_stop`, `start_ms`, `end_ms` and `metres` of each stop and trip."""
    return (
        f"SELECT id, start_ms / 1e3, end_ms / 1e3, metres FROM ({parts}) AS parts WHERE NOT is_stop ORDER BY start_ms"
    )


def activity(parts: str) -> str:
    """A stop may reach into the next day."""
    return f"""
        SELECT id, day_ms / 1e3, sum(metres), sum(CASE WHEN is_stop THEN 0 ELSE share_ms END) / 1e3,
            sum(CASE WHEN is_stop THEN share_ms ELSE 0 END) / 1e3,
            count(*) FILTER (WHERE NOT is_stop), count(*) FILTER (WHERE is_stop AND start_ms >= day_ms)
        FROM (
            SELECT *, least(end_ms, day_ms + {DAY_MS}) - greatest(start_ms, day_ms) AS share_ms
            FROM (
                SELECT *, start_ms - start_ms % {DAY_MS} + later AS day_ms
                FROM ({parts}) AS parts CROSS JOIN (SELECT 0 AS later UNION ALL SELECT {DAY_MS}) AS days
            ) AS by_day
        ) AS shares
        WHERE share_ms > 0 GROUP BY id, day_ms ORDER BY id, day_ms"""


def visits(near: str) -> str:
    """`near` has the `id`, `ts` and `is_in` (1 or 0) of the events within `MAX_LEG_M` of the shape."""
    return f"""
        SELECT id, ts / 1e3, coalesce(exit_ms, 0) / 1e3 FROM (
            SELECT id, ts, is_in, lead(ts) OVER (PARTITION BY id ORDER BY ts) AS exit_ms FROM (
                SELECT *, coalesce(lag(is_in) OVER (PARTITION BY id ORDER BY ts), 0) AS was_in FROM ({near}) AS near
            ) AS steps WHERE is_in <> was_in
        ) AS changes WHERE is_in = 1 ORDER BY id, ts"""


def contacts(points: str, asked: Contacts) -> str:
    """`points` has the `id`, `ts`, `y` and `x` of the day's events, and the number of their 20 s as `slot`."""
    reach_m = asked.within_m + 3 * MAX_LEG_M

    def legs(events: str) -> str:
        return f"""SELECT * FROM (
            SELECT *, lead(ts) OVER w AS ts1, lead(y) OVER w AS y1, lead(x) OVER w AS x1
            FROM ({events}) AS events WINDOW w AS (PARTITION BY id ORDER BY ts)
        ) AS legs WHERE ts1 - ts = {REPORT_MS}"""

    def between(axis: str, time: str) -> str:
        a, b = (f"({it}.{axis} + ({it}.{axis}1 - {it}.{axis}) * ({time} - {it}.ts) / {REPORT_MS}.0)" for it in "ab")
        return f"({a} - {b}) * {f'cos((a.y + b.y + a.y1 + b.y1) / {4 * EARTH_RADIUS_M})' if axis == 'x' else 1}"

    own = f"SELECT * FROM ({points}) AS points WHERE id = '{asked.id}'"
    near = f"""SELECT p.id AS id, p.ts AS ts, p.y AS y, p.x AS x, p.slot AS slot
        FROM ({points}) AS p JOIN ({own}) AS own ON p.slot = own.slot
        WHERE abs(p.y - own.y) < {reach_m} AND abs(p.x - own.x) < {reach_m * 1.65} AND p.id <> '{asked.id}'"""
    start, end = "greatest(a.ts, b.ts)", "least(a.ts1, b.ts1)"
    return f"""
        WITH pairs AS (
            SELECT a.id AS other, {start} AS from_ms, {end} - {start} AS length_ms,
                {between("y", start)} AS north, {between("x", start)} AS east,
                {between("y", end)} - {between("y", start)} AS northward,
                {between("x", end)} - {between("x", start)} AS eastward
            FROM ({legs(near)}) AS a JOIN (
                SELECT *, slot + shift AS met FROM ({legs(own)}) AS own
                CROSS JOIN (SELECT -1 AS shift UNION ALL SELECT 0 UNION ALL SELECT 1) AS shifts
            ) AS b ON a.slot = b.met WHERE {end} > {start}
        ), terms AS (
            SELECT *, northward * northward + eastward * eastward + 1e-18 AS q2, north * northward + east * eastward AS q1,
                north * north + east * east AS q0 FROM pairs
        ), roots AS (
            SELECT *, greatest(0, least(1, -q1 / q2)) AS closest,
                sqrt(greatest(0, q1 * q1 - q2 * (q0 - {asked.within_m**2}))) AS root FROM terms
        ), pieces AS (
            SELECT other, from_ms + length_ms * greatest(0, (-q1 - root) / q2) AS enter_ms,
                from_ms + length_ms * least(1, (-q1 + root) / q2) AS leave_ms,
                sqrt(greatest(0, q0 + 2 * q1 * closest + q2 * closest * closest)) AS least_m FROM roots
        ), marked AS (
            SELECT *, CASE WHEN enter_ms <= lag(leave_ms) OVER (PARTITION BY other ORDER BY enter_ms) + 0.5
                THEN 0 ELSE 1 END AS is_first FROM pieces WHERE least_m <= {asked.within_m}
        ), numbered AS (SELECT *, sum(is_first) OVER (PARTITION BY other ORDER BY enter_ms) AS contact FROM marked)
        SELECT other, min(enter_ms) / 1e3, max(leave_ms) / 1e3, min(least_m)
        FROM numbered GROUP BY other, contact ORDER BY other, contact"""
