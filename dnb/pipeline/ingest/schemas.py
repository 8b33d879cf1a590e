"""Which columns a pipeline uses, and the one type that each must have in every file."""

from collections.abc import Callable, Iterator, Mapping

import pyarrow as pa

from dnb.dataset.names import folded
from dnb.dataset.types import AgreedSchema
from dnb.errors import BadFileError
from dnb.io.parquet.reader import Footer
from dnb.io.parquet.source import aliases_of
from dnb.io.storage.listing import PinnedFile
from dnb.options import TrainOptions


def conflicts(
    known: Mapping[PinnedFile, Footer], new: Mapping[PinnedFile, Footer], matters: Callable[[str], bool]
) -> Iterator[tuple[PinnedFile, BadFileError]]:
    """The files whose types conflict with those of files that were fit before, or else of most rows."""
    footers, alike = {**known, **new}, dict[bytes, list[PinnedFile]]()
    for file, footer in footers.items():
        alike.setdefault(serialised(footer.schema), []).append(file)

    def precedence(files: list[PinnedFile]) -> tuple[bool, int]:
        return files[0] in known, sum(footers[file].rows for file in files)

    agreed = AgreedSchema()
    aliases = aliases_of([footers[files[0]].schema.names for files in alike.values()])
    for files in sorted(alike.values(), key=precedence, reverse=True):
        schema = footers[files[0]].schema
        fields = [field.with_name(aliases.get(field.name, field.name)) for field in schema if matters(field.name)]
        for file in files:
            try:
                agreed.add(fields, file.name)
                break  # The others have the same types.
            except BadFileError as error:
                yield file, error


def serialised(schema: pa.Schema) -> bytes:
    """A schema's names and types, as bytes."""
    return bytes(schema.remove_metadata().serialize())


def required(options: TrainOptions) -> set[str]:
    """The columns that the options name, with their case folded."""
    roles = "target", "time", "key", "sample_weight", "feature", "categorical", "numeric", "text"
    return {folded(name) for role in roles for name in options.named(role)}


def is_used(options: TrainOptions, column: str) -> bool:
    """Whether training reads a column."""
    return folded(column) in required(options) or not (options.feature or folded(column) in map(folded, options.ignore))
