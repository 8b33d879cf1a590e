"""Taking times apart, in doubles that hold whole numbers. NaN stays NaN."""

from dnb.export.onnx.graph import Graph

_DAYS_IN_400_YEARS = 146_097  # which is a whole number of weeks
_DAYS_IN_4_YEARS = 1461
# Days are counted from a 1 March some four million years ago, a multiple of 400 years before the year 0. That keeps
# remainders positive, and puts each leap day at the end of a year.
_DAYS_TO_1970 = 719_468 + 10_000 * _DAYS_IN_400_YEARS


def part_of(graph: Graph, seconds: str, part: str | None) -> str:
    """A part of some seconds since 1970. A weekday is counted from Thursday, and a month from January, both from 0."""

    def quotient(value: str, divisor: int) -> str:
        return graph.add("Floor", graph.add("Div", value, float(divisor)))

    def remainder(value: str, offset: int, divisor: int) -> str:
        return graph.add("Mod", graph.add("Add", value, float(offset)), float(divisor), fmod=1)

    def times(value: str, factor: int) -> str:
        return graph.add("Mul", value, float(factor))

    if part in (None, "seconds"):
        return seconds
    if part == "hour":
        return remainder(quotient(seconds, 3600), 24 * _DAYS_TO_1970, 24)
    days = quotient(seconds, 86_400)
    if part == "weekday":
        return remainder(days, 7 * _DAYS_TO_1970, 7)
    # In quarters of a day, all centuries are equally long, and so are all years within one.
    of_century = quotient(remainder(times(days, 4), 4 * _DAYS_TO_1970 + 3, _DAYS_IN_400_YEARS), 4)
    of_year = quotient(remainder(times(of_century, 4), 3, _DAYS_IN_4_YEARS), 4)
    from_march = quotient(graph.add("Add", times(of_year, 5), 2.0), 153)  # Five months have 153 days.
    return remainder(from_march, 2, 12)
