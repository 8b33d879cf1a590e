"""The store's Parquet copies of a text source, so that each file is parsed on one night only."""

import posixpath
import uuid
from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa

from dnb.dataset.inputs import TextFormats
from dnb.dataset.reduction import Engine
from dnb.dataset.types import value_type
from dnb.errors import BadFileError
from dnb.io.parquet.writer import write_copies
from dnb.io.storage.folder import Folder
from dnb.io.storage.hive import partition_of
from dnb.io.storage.listing import Listing, PinnedFile, digest
from dnb.io.storage.staging import STAGING_PREFIX, Staging
from dnb.io.text.convert import text_source
from dnb.io.text.settings import TextSettings
from dnb.names import folded
from dnb.options import TrainOptions
from dnb.pipeline.ingest.cache import IngestCache


class Copies:
    """Copies of text files, named by the file's stamp and by how it was read, so that a change makes another."""

    def __init__(self, folder: Folder, listing: Listing, options: TrainOptions) -> None:
        self._folder, self._listing, self._settings = folder, listing, _settings(options)
        self._names = {
            file: posixpath.join(digest(file.path, file.stamp, repr(self._settings)), partition_of(file.path), "rows")
            for file in listing.files
        }

    def made(self) -> Listing:
        """The copies that have been made so far."""
        stored = self._folder.stamps()
        files = [file.copied(*stored[name]) for file, name in self._names.items() if name in stored]
        return replace(self._listing, url=self._folder.url(""), files=files)

    def make(self, cache: IngestCache, on_bad: Callable[[PinnedFile, BadFileError], None], engine: Engine) -> None:
        """Convert the files that have no copy. Types and formats that they leave open are as in earlier copies."""
        earlier = cache.footers(self.made().files).values()
        stored_types = {(one.name, value_type(one)) for schema in {one.schema for one in earlier} for one in schema}
        texts = {name: type_ for name, type_ in stored_types if type_ == pa.string()}
        formats = TextFormats(footer.text_formats for footer in cache.last_footers)
        names = {name for schema in {one.schema for one in cache.last_footers} for name in schema.names}
        before = {folded(name): found for name in names if (found := formats.of(name))}
        settings = replace(self._settings, types={**texts, **self._settings.types}, earlier=before)
        stored = self._folder.stamps()
        files = [file for file, name in self._names.items() if name not in stored]
        while files:
            try:
                source = text_source(replace(self._listing, files=files), settings, engine)
                staged = {file: f"{at}.parquet" for at, file in enumerate(files)}
                with Staging(self._folder.url(""), STAGING_PREFIX + uuid.uuid4().hex).opened() as staging:
                    write_copies(source, staged, staging, engine)
                    self._folder.move([(f"{staging.name}/{name}", self._names[file]) for file, name in staged.items()])
                return
            except BadFileError as error:
                on_bad(bad := next(file for file in files if file.name == error.file), error)
                files.remove(bad)  # The others start again, since it may have set their types.

    def prune(self) -> None:
        """Remove the copies of files that have changed or gone, and whatever was staged."""
        self._folder.remove(set(self._folder.files()) - set(self._names.values()))


def _settings(options: TrainOptions) -> TextSettings:
    """Labels and keys are text from the start: tomorrow's file may bring the first that is not a number."""
    settings = TextSettings.to_train(options)
    labels = [name for name in settings.categorical if name not in (options.target, options.time)]
    return replace(settings, types={**dict.fromkeys(labels, pa.string()), **settings.types})
