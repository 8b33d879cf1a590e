"""The form in which a graph takes each column, strings or doubles, and what it leaves to the caller."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from onnx import TensorProto, ValueInfoProto, helper

from dnb.dataset.arrays import epoch_seconds, numbers
from dnb.dataset.spellings import SPACES
from dnb.dataset.types import Kind, kind_of
from dnb.errors import DnbError, option
from dnb.export.compact import EXACT_INTEGERS
from dnb.jit import Floats
from dnb.model.encoders import Encoder, Vocabulary

ROWS = "rows"


def input_of(encoder: Encoder) -> ValueInfoProto:
    """The graph's input for the column that an encoder reads, with its documentation."""
    if takes_strings(encoder):
        type_, form = TensorProto.STRING, f'{_form_of_strings(encoder)} "" is missing.'
    else:
        type_, form = TensorProto.DOUBLE, f"{_form_of_doubles(encoder)} NaN is missing."
    return helper.make_tensor_value_info(encoder.input.column, type_, [ROWS], form)


def takes_strings(encoder: Encoder) -> bool:
    """Whether a column comes as strings: it is text, or has categories that are integers too long for a double."""
    type_ = encoder.column_type
    if pa.types.is_integer(type_):
        return bool((abs(numbers(_categories(encoder))) >= EXACT_INTEGERS).any())
    return kind_of(type_) not in (Kind.NUMBER, Kind.BOOLEAN, Kind.TIME)


def as_doubles(values: Sequence[Any], encoder: Encoder) -> Floats:
    """Some categories as the caller gives them. Raises if two become one."""
    name, type_ = encoder.input.column, encoder.column_type
    if encoder.input.part is None and kind_of(type_) is Kind.TIME:
        doubles = epoch_seconds(pa.array(values, type_), name)
    else:
        doubles = np.array(values, np.float64)
    if len(np.unique(doubles)) < len(doubles):
        raise DnbError(
            f"ONNX takes column {name!r} as doubles, which cannot tell its categories apart. Train on them as text, "
            f"or with {option('ignore', name)}."
        )
    return doubles


def _categories(encoder: Encoder) -> pa.Array:
    return encoder.coding.values if isinstance(encoder.coding, Vocabulary) else pa.array([])


def _form_of_strings(encoder: Encoder) -> str:
    if pa.types.is_integer(encoder.column_type):
        return "Integers in decimal digits, since they are too long for doubles."
    spaced = [one for one in _categories(encoder).to_pylist() if one != one.strip(SPACES)]
    exception = f", unless it is one of {spaced}" if spaced else ""
    return f"Text in the Unicode form NFC or NFD. The caller strips white space from both its ends{exception}."


def _form_of_doubles(encoder: Encoder) -> str:
    kind, trained = kind_of(encoder.column_type), encoder.input.type or ""
    if kind is Kind.BOOLEAN:
        return "1 for true and 0 for false."
    if kind is not Kind.TIME:
        return "Numbers."
    if encoder.input.part == "seconds" or trained.startswith("duration"):
        return "Durations in seconds."
    start = "midnight" if trained.startswith(("time32", "time64")) else "1970-01-01T00:00:00"
    zone = " UTC" if encoder.input.time_zone else ", by the clock as it is written"
    return f"Seconds since {start}{zone}{', rounded down' if encoder.input.part else ''}."
