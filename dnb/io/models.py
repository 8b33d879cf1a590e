"""Model files on local or remote storage."""

from dnb.io.storage.locations import accessing, check_replaceable, locate, shown, write_whole
from dnb.model.file.archive import model_from_bytes, model_to_bytes, starts_a_model
from dnb.model.fitted import FittedModel
from dnb.options import Location

_FIRST_BYTES = 1 << 24  # enough for most models, though a table given by mistake could be huge


def load_model(location: Location) -> FittedModel:
    """Read a model file."""
    filesystem, path = locate(location)
    with accessing(location):
        content = filesystem.cat_file(path, start=0, end=_FIRST_BYTES)
        if len(content) == _FIRST_BYTES and starts_a_model(content):
            content = filesystem.cat_file(path)
    return model_from_bytes(content, shown(location))


def check_model_destination(location: Location) -> None:
    """Raise unless a model may be written here: over nothing, or over another model."""
    check_replaceable(location, "model", starts_a_model)


def save_model(model: FittedModel, location: Location) -> None:
    """Write a model file, whole or not at all."""
    check_model_destination(location)
    write_whole(location, model_to_bytes(model))
