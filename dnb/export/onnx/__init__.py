"""A model as an ONNX graph of standard operators, from the raw columns to the prediction."""

from importlib.util import find_spec

from dnb.errors import DnbError


def check_installed() -> None:
    """Raise unless the package onnx can be imported."""
    if find_spec("onnx") is None:
        raise DnbError("Writing ONNX needs the package onnx. Install dnb with its extra `onnx`.")
