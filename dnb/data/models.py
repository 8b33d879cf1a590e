"""Model files on local or remote storage."""

from dnb.data.storage import Location, accessing, check_bucket, locate, shown, write_whole
from dnb.errors import DnbError
from dnb.network import serial
from dnb.network.network import Network


def load_network(location: Location) -> Network:
    """Read a model file."""
    filesystem, path = locate(location)
    with accessing(location):
        if filesystem.info(path)["type"] == "directory":
            raise DnbError(f"{shown(location)} is a folder. Give the file that `dnb train --out` wrote.")
        content = filesystem.cat_file(path, start=0, end=64)
        if serial.starts_a_model(content):  # A table given by mistake could be huge.
            content = filesystem.cat_file(path)
    return serial.from_bytes(content, shown(location))


def check_model_destination(location: Location) -> None:
    """Raise unless a model may be written here: over nothing, or over another model."""
    filesystem, path = locate(location)
    with accessing(location):
        check_bucket(location)
        if not filesystem.exists(path):
            return
        info = filesystem.info(path)
        if info["type"] == "directory":
            raise DnbError(f"{shown(location)} is a folder. A model is one file: name one, such as model.dnb.")
        if info["size"] and not serial.starts_a_model(filesystem.cat_file(path, start=0, end=64)):
            raise DnbError(f"{shown(location)} exists and is not a dnb model, so it is kept. Choose another name.")


def save_network(network: Network, location: Location) -> None:
    """Write a model file, whole or not at all."""
    check_model_destination(location)
    write_whole(location, serial.to_bytes(network))
