import re
import shlex
from datetime import date
from pathlib import Path

import pandas as pd
import pytest

import dnb
from dnb.cli.demo_data import flights
from tests.support import assert_refused, invoke, run, working_in


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with working_in(tmp_path_factory.mktemp("demo")):
        yield run("demo")


def test_the_demo_fits_one_screen_in_plain_words(demo):
    lines = (demo.stdout + demo.stderr).splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 100
    assert not re.search(r"log DF|ddr|log loss|AUC|nats|holdout", demo.stdout)


def test_its_figures_are_those_of_a_useful_model_on_days_that_it_never_saw(demo):
    table = flights(weather=True).to_pandas().dropna(subset="arrival")
    later = table[table["date"] >= date(2013, 11, 2)]
    (path,) = Path("dnb-demo").rglob("held-out.dnb")
    model = dnb.load(path)
    assert model.inspect()["rows"] == len(table) - len(later)

    risk, late = model.predict_proba(later)["late"], later["arrival"] == "late"
    assert f"{len(later):,} flights" in demo.stdout
    for low, high in (0, 0.2), (0.2, 0.4), (0.4, 0.6), (0.6, 1):
        band = late[risk.between(low, high, "left")]
        assert re.search(rf"{low:.0%} to {high:.0%} +{len(band):,} +{band.mean():.0%}", demo.stdout)
    usual, riskiest = map(int, re.search(r"flights, (\d+)% were late.* riskiest, (\d+)%", demo.stdout).groups())
    assert usual == round(100 * late.mean())
    assert riskiest == pytest.approx(100 * late[risk >= risk.quantile(0.9)].mean(), abs=0.6)
    assert riskiest > 2 * usual
    right, baseline = ((risk > 0.5) == late).mean(), 1 - late.mean()
    assert re.search(rf"{right:.1%} of the flights right.* {baseline:.1%}", demo.stdout)
    assert right > baseline


def test_its_next_steps_work(demo):
    assert "Predicting" in Path(re.search(r"Open (\S+)", demo.stdout)[1]).read_text(encoding="utf-8")
    explain, again = (shlex.split(line, comments=True) for line in re.findall(r"(?m)^  dnb (.*)", demo.stdout))
    assert "Row 0 is predicted" in run(*explain).stdout
    assert "nothing new." in run(*again).stdout
    assert len(pd.read_parquet("dnb-demo/scores")) == 28_135  # December's flights


def test_a_second_demo_says_the_same(demo):
    assert run("demo").stdout == demo.stdout


def test_an_edited_config_is_left_to_dnb_run(tmp_path):
    (tmp_path / "dnb.toml").write_text('target = "carrier"')
    assert_refused(invoke("demo", tmp_path), "not the demo's own", "dnb run")


def test_a_flight_gets_the_weather_of_its_airport_and_hour():
    first, second = flights(weather=True).slice(0, 2).to_pylist()
    # These are the package's readings for 05:00 on 1 January.
    assert (first["origin"], first["temperature"], first["humidity"]) == ("EWR", 39.02, 64.43)
    assert (second["origin"], second["temperature"], second["humidity"]) == ("LGA", 39.92, 54.81)
