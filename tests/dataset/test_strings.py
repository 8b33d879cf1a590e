"""Arrow's own `dictionary_encode` is the reference."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dnb.dataset.strings import encoded

LAYOUTS = [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view()]
ROWS = 20_000


def assert_like_arrow(cells, layout, start=0):
    plain = pa.array(cells, pa.string()).cast(pa.string() if "string" in str(layout) else pa.binary())
    found = encoded(plain.cast(layout)[start:])
    found.validate(full=True)
    assert found.equals(plain[start:].dictionary_encode())


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@given(st.lists(st.none() | st.text("a\0é", max_size=40), min_size=1, max_size=30), st.integers(0, 70))
def test_any_strings_in_any_layout_and_slice(layout, values, start):
    assert_like_arrow([values[at] for at in np.random.default_rng(0).integers(len(values), size=ROWS)], layout, start)


@pytest.mark.parametrize("layout", LAYOUTS[:3], ids=str)
def test_strings_that_differ_in_one_byte_or_only_in_length_stay_apart(layout):
    values = ["\0" * at + last + "\0" * (size - at - 1) for size in range(42) for at in range(size) for last in "\0x"]
    assert_like_arrow(["", *values] * 10, layout)


@pytest.mark.parametrize("distinct", [2047, 2048, 2049, ROWS])
def test_many_values(distinct):
    assert_like_arrow([f"customer number {at % distinct}" for at in range(ROWS)], pa.string())
