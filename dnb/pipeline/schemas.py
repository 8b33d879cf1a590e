"""Which columns a pipeline uses, and the one type that each must have in every file."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import pyarrow as pa

from dnb.data.files import aliases_of
from dnb.data.listing import PinnedFile
from dnb.data.names import folded
from dnb.data.parquet import Footer
from dnb.data.types import common_type, value_type
from dnb.errors import BadFileError
from dnb.jobs.options import TrainOptions


def conflicts(
    known: Mapping[PinnedFile, Footer], new: Mapping[PinnedFile, Footer], matters: Callable[[str], bool]
) -> Iterator[tuple[PinnedFile, BadFileError]]:
    """The files whose types conflict with those of files that were fit before, or else of most rows."""
    footers, alike = {**known, **new}, dict[bytes, list[PinnedFile]]()
    for file, footer in footers.items():
        alike.setdefault(serialised(footer.schema), []).append(file)

    def standing(files: list[PinnedFile]) -> tuple[bool, int]:
        return files[0] in known, sum(footers[file].rows for file in files)

    agreed = dict[str, tuple[pa.DataType, str]]()
    aliases = aliases_of([footers[files[0]].schema.names for files in alike.values()])
    for files in sorted(alike.values(), key=standing, reverse=True):
        schema = footers[files[0]].schema
        fields = [field.with_name(aliases.get(field.name, field.name)) for field in schema if matters(field.name)]
        for file in files:
            try:
                agreed = _widened(agreed, file, fields)
                break  # The others have the same types.
            except BadFileError as error:
                yield file, error


def _widened(
    agreed: dict[str, tuple[pa.DataType, str]], file: PinnedFile, fields: Iterable[pa.Field]
) -> dict[str, tuple[pa.DataType, str]]:
    """The type of each column, and the file that set it, with one more file's fields."""
    agreed = dict(agreed)
    for field in fields:
        so_far, origin = agreed.get(field.name, (pa.null(), ""))
        if (common := common_type(so_far, value_type(field))) is None:
            raise BadFileError(
                file.name, f"Column {field.name!r} is {value_type(field)} in {file.name}, but {so_far} in {origin}"
            )
        agreed[field.name] = common, origin if common == so_far else file.name
    return agreed


def serialised(schema: pa.Schema) -> bytes:
    """The names and types, as bytes."""
    return bytes(schema.remove_metadata().serialize())


def required(options: TrainOptions) -> set[str]:
    """The columns that the options name, with their case folded."""
    roles = "target", "time", "key", "sample_weight", "feature", "categorical", "numeric", "text"
    return {folded(name) for role in roles for name in options.named(role)}


def is_used(options: TrainOptions, column: str) -> bool:
    """Whether training reads a column."""
    return folded(column) in required(options) or not (options.feature or folded(column) in map(folded, options.ignore))
