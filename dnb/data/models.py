"""Model files on local or remote storage."""

from dnb.data.storage import Location, accessing, check_replaceable, locate, shown, write_whole
from dnb.network import serial
from dnb.network.network import Network

_FIRST_BYTES = 1 << 24  # enough for most models, though a table given by mistake could be huge


def load_network(location: Location) -> Network:
    """Read a model file."""
    filesystem, path = locate(location)
    with accessing(location):
        content = filesystem.cat_file(path, start=0, end=_FIRST_BYTES)
        if len(content) == _FIRST_BYTES and serial.starts_a_model(content):
            content = filesystem.cat_file(path)
    return serial.from_bytes(content, shown(location))


def check_model_destination(location: Location) -> None:
    """Raise unless a model may be written here: over nothing, or over another model."""
    check_replaceable(location, "model", serial.starts_a_model)


def save_network(network: Network, location: Location) -> None:
    """Write a model file, whole or not at all."""
    check_model_destination(location)
    write_whole(location, serial.to_bytes(network))
