import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dnb.model.encoders import Bins


def assert_like_numpy(cuts, values):
    with np.errstate(over="ignore"):
        values = np.concatenate([values, cuts, np.nextafter(cuts, -np.inf), np.nextafter(cuts, np.inf)])
    positions, table = Bins(cuts).locate(pa.array(values))
    expected = np.where(np.isnan(values), len(cuts) + 1, np.searchsorted(cuts, values, "right"))
    assert np.array_equal(table[positions], expected)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.floats(allow_nan=False)), st.lists(st.floats()))
def test_any_floats_get_the_bins_of_a_plain_search(cuts, values):
    assert_like_numpy(np.unique(np.array(cuts, float)), np.array(values, float))


@pytest.mark.parametrize("spread", [1e-320, 1e-9, 1, 1e200])
@pytest.mark.parametrize("tail", [0.1, 5])
def test_many_cuts_at_any_scale_and_with_any_tail(spread, tail):
    values = spread * np.exp(tail * np.random.default_rng(0).normal(size=5000))
    assert_like_numpy(np.unique(values[:300]), values)
