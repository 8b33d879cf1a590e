from pathlib import Path

import click

from benchmarks import chart, report
from benchmarks.cases import CASES
from benchmarks.results import Accuracy, Result
from benchmarks.workloads import Workloads


@click.command(epilog="\b\nCases:\n" + "\n".join(f"  {name}" for name in CASES))
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)), metavar="[CASE]...")
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    default=Path(__file__).parent / "data",
    help="Where the tables are kept; absent ones are generated.  [default: benchmarks/data]",
)
@click.option(
    "--sets",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of public tables, sets/NAME.parquet, with their groups in accuracy.csv.",
)
@click.option(
    "--scale",
    type=click.FloatRange(0, min_open=True),
    default=1.0,
    help="Multiply every generated row count by this, for a smoke run. The targets are set for 1.",
)
@click.option("--only", metavar="REGEX", default="", help="Of features, inputs and ways: just the rows that match.")
@click.option(
    "--json",
    "json_file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write the figures to this file.",
)
@click.option(
    "--chart",
    "chart_file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Draw the losses and training times of `headlines` in this SVG file.",
)
def main(
    cases: tuple[str, ...],
    data: Path,
    sets: Path | None,
    scale: float,
    only: str,
    json_file: Path | None,
    chart_file: Path | None,
) -> None:
    """Measure dnb beside its peers and print Markdown tables. With no CASE, run them all.

    docs/benchmarks.md has the method.
    """
    workloads = Workloads(data, scale, sets, only)
    by_case: list[list[Result]] = []
    for name in cases or CASES:
        click.echo(f"{name} ...", err=True)
        by_case.append([])
        for result in CASES[name](workloads):
            click.echo(f"  {report.as_row(result)}", err=True)
            by_case[-1].append(result)
    click.echo(report.as_markdown(by_case))
    found = [result for results in by_case for result in results]
    if json_file:
        json_file.write_text(report.as_json(found))
    if chart_file:
        chart_file.write_text(chart.as_svg([result for result in found if isinstance(result, Accuracy)]))


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
