"""The store's Parquet copies of a text source, so that each file is parsed on one night only."""

import posixpath
import tempfile
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from dnb.data.folder import Folder
from dnb.data.hive import partition_of
from dnb.data.listing import Listing, PinnedFile
from dnb.data.text.convert import write_parquet
from dnb.data.text.reading import Wanted
from dnb.errors import BadFileError
from dnb.jobs.inputs import wanted_to_train
from dnb.jobs.options import TrainOptions
from dnb.pipeline.digests import digest


class Copies:
    """A copy is named by its file's stamp and by how it was read, so a change to either makes another."""

    def __init__(self, folder: Folder, listing: Listing, options: TrainOptions) -> None:
        self._folder, self._listing, self._wanted = folder, listing, _wanted(options)
        self._names = {
            file: posixpath.join(digest(file.path, file.stamp, repr(self._wanted)), partition_of(file.path), "rows")
            for file in listing.files
        }

    def made(self) -> Listing:
        """The copies that there are."""
        stored = self._folder.stamps()
        files = [file.copied(*stored[name]) for file, name in self._names.items() if name in stored]
        return replace(self._listing, url=self._folder.url(""), files=files)

    def make(self, texts: Collection[str], on_bad: Callable[[PinnedFile, BadFileError], None]) -> None:
        """Convert the files that have no copy. `texts` are the columns that earlier copies hold as text."""
        wanted = replace(self._wanted, types={**dict.fromkeys(texts, pa.string()), **self._wanted.types})
        stored = self._folder.stamps()
        with tempfile.TemporaryDirectory(prefix="dnb-") as scratch:
            paths = {file: Path(scratch, name) for file, name in self._names.items() if name not in stored}
            while paths:
                try:
                    write_parquet(self._listing, wanted, paths, compression="zstd")
                    break
                except BadFileError as error:
                    bad = next(file for file in paths if file.name == error.file)
                    on_bad(bad, error)
                    del paths[bad]  # The others start again, since it may have set their types.
            for file, path in paths.items():
                self._folder.put(self._names[file], path)

    def prune(self) -> None:
        """Remove the copies of files that have changed or gone."""
        self._folder.remove(set(self._folder.files()) - set(self._names.values()))


def _wanted(options: TrainOptions) -> Wanted:
    """Labels and keys are text from the start: tomorrow's file may bring the first that is not a number."""
    wanted = wanted_to_train(options)
    labels = [name for name in wanted.categorical if name not in (options.target, options.time)]
    return replace(wanted, types={**dict.fromkeys(labels, pa.string()), **wanted.types})
