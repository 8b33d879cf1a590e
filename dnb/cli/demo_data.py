"""The demo's rows: the flights out of New York in 2013, with only what is known before each one leaves.

The data is Hadley Wickham's `nycflights13` (CC0). Its flights are from the US Bureau of Transportation Statistics, and
its weather is from the Iowa Environmental Mesonet.
"""

import zipfile
from importlib.metadata import distribution

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

LATE_MINUTES = 15

_SCHEDULE = ["carrier", "origin", "dest", "distance", "sched_dep_time", "sched_arr_time"]
_WEATHER = {"temp": "temperature", "humid": "humidity", "wind_speed": "wind", "precip": "rain", "visib": "visibility"}


def flights(*, weather: bool = False) -> pa.Table:
    """The flights, if asked with the weather at their scheduled hour. Those that never arrived have no label."""
    with zipfile.ZipFile(_path("flights.csv.zip")) as files, files.open("flights.csv") as file:
        raw = pyarrow.csv.read_csv(file)
    parts = [raw[part].cast(pa.string()) for part in ("year", "month", "day")]
    day = pc.strptime(pc.binary_join_element_wise(*parts, "-"), "%Y-%m-%d", "s")
    return pa.table(
        {
            "date": day.cast(pa.date32()),
            "weekday": pc.take(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"], pc.day_of_week(day)),
            **{name: raw[name] for name in _SCHEDULE},
            **(_weather_of(raw) if weather else {}),
            "arrival": pc.if_else(pc.greater(raw["arr_delay"], LATE_MINUTES), "late", "on time"),
        }
    )


def _weather_of(raw: pa.Table) -> dict[str, pa.ChunkedArray]:
    hourly = pyarrow.csv.read_csv(_path("weather.csv"))
    rows = pc.index_in(_airport_hours(raw), _airport_hours(hourly))  # A join would not keep the flights' order.
    return {plain: hourly[name].take(rows) for name, plain in _WEATHER.items()}


def _airport_hours(table: pa.Table) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(table["origin"], table["time_hour"].cast(pa.int64()).cast(pa.string()), " ")


def _path(name: str) -> str:
    # The package cannot be imported without pkg_resources, but its files can be read where they lie.
    return str(distribution("nycflights13").locate_file(f"nycflights13/data/{name}"))
