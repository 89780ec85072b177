"""The questions that every system is asked, and what a system must offer, in each workload."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

CITIES = [
    (35.6812, 139.7671),
    (51.5072, -0.1276),
    (40.7549, -73.984),
    (-23.5505, -46.6333),
    (-1.2864, 36.8172),
    (-33.8688, 151.2093),
]
KINDS = ["car", "truck", "motorcycle", "taxi", "pedestrian"]
EARTH_RADIUS_M = 6_371_008.8
RADIUS_M = 1000
DAY_MS = 86_400_000
# One object in 12 has a heading below this.
HEADING_BELOW = 30

# By what was measured, and then by system.
Figures = dict[str, dict[str, float]]
# An id, a time in milliseconds, and a latitude and longitude in 1e-7 degrees.
Row = tuple[str, int, int, int]
# West, south, east and north.
Box = tuple[float, float, float, float]


@dataclass(frozen=True)
class Question:
    """Each read uses the parts that it needs."""

    kind: str
    id: str
    lat: float
    lon: float
    city: Box


def questions(count: int, objects: int) -> list[Question]:
    rng = random.Random(1)
    asked = []
    for turn in range(count):
        (lat, lon), number = CITIES[turn % len(CITIES)], rng.randrange(objects)
        place = round(rng.gauss(lat, 0.06), 6), round(rng.gauss(lon, 0.07), 6)
        box = (round(lon - 0.5, 4), round(lat - 0.5, 4), round(lon + 0.5, 4), round(lat + 0.5, 4))
        asked.append(Question(KINDS[number % len(KINDS)], f"sim/{number:08}", *place, box))
    return asked


@dataclass(frozen=True)
class Loaded:
    cpu_s: float
    disk_bytes: int | None


def size_of(directory: Path) -> int:
    return sum(file.stat().st_size for file in directory.rglob("*") if file.is_file())


class System(ABC):
    """A read is timed until its answer's bytes have arrived. It returns the function that parses them.

    A system that cannot answer a read returns None.
    """

    name: str

    @abstractmethod
    def load(self, events: Path, rich: bool) -> Loaded: ...

    @abstractmethod
    def close(self) -> None: ...

    def radius(self, question: Question) -> Callable[[], list[Row]] | None:
        return None

    def track(self, question: Question) -> Callable[[], list[Row]] | None:
        return None

    def heat_map(self, question: Question) -> Callable[[], dict[int, int]] | None:
        return None

    def nearest(self, question: Question) -> Callable[[], list[str]] | None:
        return None

    def filtered_nearest(self, question: Question) -> Callable[[], list[str]] | None:
        return None


# A `Row`, and then the attributes of its fleet. One that an event lacks is an empty text.
FullRow = tuple[str | float, ...]
# By cell, and by the start of the step or 0.
Counts = dict[tuple[int, int], int]
# Of one of Hexwake's pages. Every system gives only that many counts.
MAX_ROWS = 100_000


@dataclass(frozen=True)
class Fleet:
    kind: str
    # Each with its type and its codec in ClickHouse, and its type in PostgreSQL.
    attributes: dict[str, tuple[str, str, str]]
    # An attribute that the peers index, a test that few of its values pass, and the type of ClickHouse's index.
    rare: tuple[str, str, str]
    # Whether Hexwake takes its events as they would come, or as an import that is then swept.
    is_live: bool = False

    def rare_condition(self) -> str:
        return " ".join(self.rare[:2])


@dataclass(frozen=True)
class Search:
    """The events that have all that is set, with their attributes, in the order of time and id."""

    # Counted from 1970.
    day: int | None = None
    id: str | None = None
    # A latitude, a longitude and a radius in metres.
    circle: tuple[float, float, int] | None = None
    is_rare: bool = False


@dataclass(frozen=True)
class Count:
    day: int | None = None
    resolution: int = 8
    distinct: bool = False
    where: str = "true"
    step_ms: int = 0


@dataclass(frozen=True)
class Trips:
    id: str


@dataclass(frozen=True)
class Activity:
    """Of all vans, for each day."""


@dataclass(frozen=True)
class Visits:
    circle: tuple[float, float, int]


@dataclass(frozen=True)
class Contacts:
    id: str
    day: int
    within_m: int


Report = Trips | Activity | Visits | Contacts
# An id, and the report's own columns in seconds, metres and counts. A visit that has not ended has an exit of 0.
ReportRow = tuple[str, list[float]]
# By their label. The first of each only warms the caches.
Questions = dict[str, list[Search | Count | Report]]


class History(ABC):
    """A system that holds a fleet's history. Its reads are timed as those of a `System` are."""

    name: str

    @abstractmethod
    def load_fleet(self, fleet: Fleet, events: Path) -> Loaded: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def search(self, search: Search) -> Callable[[], list[FullRow]]: ...

    @abstractmethod
    def count(self, count: Count) -> Callable[[], Counts] | None: ...

    @abstractmethod
    def report(self, report: Report) -> Callable[[], list[ReportRow]]: ...
