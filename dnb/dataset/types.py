"""What dnb makes of Arrow's types, and how a column is brought to the type that its source agreed on."""

from collections.abc import Iterable, Sequence
from enum import Enum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from dnb.dataset.arrays import decoded, is_text
from dnb.dataset.strings import LARGE_OR_VIEW_ARRAYS, encoded
from dnb.errors import BadFileError, option

EMPTY_MARK = b"dnb.empty"


class Kind(Enum):
    """Types of one kind can stand in for one another."""

    EMPTY = "nothing but nulls"
    TEXT = "text"
    BOOLEAN = "booleans"
    NUMBER = "numbers"
    TIME = "dates or times"
    STRING_LIST = "lists of strings"
    NESTED = "nested values"


def kind_of(type_: pa.DataType) -> Kind:
    """The kind of a plain type."""
    if types.is_null(type_):
        return Kind.EMPTY
    if is_text(type_):
        return Kind.TEXT
    if types.is_boolean(type_):
        return Kind.BOOLEAN
    if types.is_integer(type_) or types.is_floating(type_) or types.is_decimal(type_):
        return Kind.NUMBER
    if types.is_list(type_) and type_.value_type in (pa.string(), pa.null()):
        return Kind.STRING_LIST
    return Kind.TIME if types.is_temporal(type_) and not types.is_interval(type_) else Kind.NESTED


def plain(type_: pa.DataType) -> pa.DataType:
    """The type of a column's values, whatever their layout."""
    if types.is_dictionary(type_) or types.is_run_end_encoded(type_):
        return plain(type_.value_type)
    if isinstance(type_, pa.BaseExtensionType):
        return plain(type_.storage_type)
    if types.is_large_string(type_) or types.is_string_view(type_):
        return pa.string()
    if types.is_large_binary(type_) or types.is_binary_view(type_):
        return pa.binary()
    if (types.is_list(type_) or types.is_large_list(type_)) and plain(type_.value_type) == pa.string():
        return pa.list_(pa.string())
    if types.is_decimal32(type_) or types.is_decimal64(type_):
        return pa.decimal128(type_.precision, type_.scale)
    return pa.float32() if types.is_float16(type_) else type_


def value_type(field: pa.Field) -> pa.DataType:
    """The plain type of a file's column; null if it holds nothing, since a writer then picks any type."""
    return pa.null() if (field.metadata or {}).get(EMPTY_MARK) else plain(field.type)


def pandas_categoricals(schema: pa.Schema) -> set[str]:
    """The columns that were categoricals in the pandas frame behind a schema, if there was one."""
    columns = (schema.pandas_metadata or {}).get("columns", [])
    return {column.get("field_name") for column in columns if column.get("pandas_type") == "categorical"}


def common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    """The plain type that holds the values of two others, if there is one."""
    if first != second and all(types.is_timestamp(one) or types.is_date(one) for one in (first, second)):
        return pa.timestamp("us", "UTC" if any(getattr(one, "tz", None) for one in (first, second)) else None)
    try:
        schemas = [pa.schema({"column": type_}) for type_ in (first, second)]
        return plain(pa.unify_schemas(schemas, promote_options="permissive").types[0])
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        return None


def conform(column: pa.Array, wanted: pa.DataType) -> pa.Array:
    """The column as the plain type `wanted`, or as a dictionary of it. Raises `ArrowInvalid` if it is unsound."""
    if column.type == wanted:
        return column
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
    if types.is_null(column.type) or (column.null_count == len(column) and plain(column.type) != wanted):
        return pa.nulls(len(column), wanted)
    if isinstance(column, LARGE_OR_VIEW_ARRAYS):  # Their dictionary can be made without a plain copy between.
        column = encoded(column)
    if not types.is_dictionary(column.type):
        return column.cast(wanted, safe=not types.is_timestamp(wanted))
    if not _indices_in_range(column):  # Arrow's Parquet reader does not check, and neither do the kernels.
        raise pa.ArrowInvalid("a dictionary index is out of range")
    if column.dictionary.null_count:
        return conform(column.dictionary_decode(), wanted)
    if column.type == pa.dictionary(pa.int32(), wanted):
        return column
    indices = column.indices.cast(pa.int32(), safe=False)  # Narrower ones would overflow when dictionaries are joined.
    return pa.DictionaryArray.from_arrays(indices, column.dictionary.cast(wanted), safe=False)


def concatenated(parts: Sequence[pa.Array]) -> pa.Array:
    """Conformed parts of a column as one array."""
    if len(parts) == 1:
        return parts[0]
    return pa.concat_arrays(parts if len({type(part) for part in parts}) == 1 else list(map(decoded, parts)))


def _indices_in_range(column: pa.DictionaryArray) -> bool:
    indices, size = column.indices, len(column.dictionary)
    if indices.null_count == len(indices):
        return True
    if indices.type == pa.int32():
        slots = np.frombuffer(indices.buffers()[1], np.uint32, len(indices), 4 * indices.offset)
        if slots.max() < size:  # Enough, and several times faster, unless a null hides something larger.
            return True
    extremes = pc.min_max(indices)
    return bool(extremes["min"].as_py() >= 0 and extremes["max"].as_py() < size)


class AgreedSchema:
    """For each column, the one type that holds its values in all the files, or parts of a file, met so far."""

    def __init__(self) -> None:
        self.types: dict[str, pa.DataType] = {}
        self._origins: dict[str, str] = {}  # where each type was last widened

    def add(self, schema: Iterable[pa.Field], file: str, place: str | None = None) -> None:
        """Widen the types to hold these fields too. If one cannot be, raise and leave them all as they were."""
        widened, place = {}, place or file
        for one in schema:
            so_far = self.types.get(one.name, pa.null())
            if (common := common_type(so_far, value_type(one))) is None:
                origin = self._origins[one.name]
                problem = f"Column {one.name!r} is {value_type(one)} in {place}, but {so_far} in {origin}"
                raise BadFileError(file, problem, f"Store it in one type, or name it in {option('ignore')}.")
            if common != so_far or one.name not in self.types:
                widened[one.name] = common
        self.types |= widened
        self._origins |= dict.fromkeys(widened, place)
