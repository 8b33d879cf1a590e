"""The model file is a zip of one JSON document and the arrays that it names. It holds data only."""

import io
import json
import zipfile
import zlib

from dnb.counting.counts import counts_to_bytes
from dnb.errors import DnbError
from dnb.model.file.arrays import ArrayWriter
from dnb.model.file.checks import check_model
from dnb.model.file.document import COUNTS_MEMBER, FORMAT_VERSION, from_document, to_document, version_of
from dnb.model.file.migration import from_format_1
from dnb.model.fitted import FittedModel

_DOCUMENT = "dnb-model.json"
_BAD_BYTES = zipfile.BadZipFile, zlib.error, EOFError, RuntimeError
_BAD_FIELDS = LookupError, AttributeError, TypeError, ValueError


def model_to_bytes(model: FittedModel) -> bytes:
    """The content of a model's file."""
    put = (arrays := ArrayWriter()).put
    document = {"format_version": FORMAT_VERSION, "model_version": version_of(model), **to_document(model, put, put)}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in {_DOCUMENT: json.dumps(document).encode(), **arrays.members()}.items():
            # A bare ZipInfo has a fixed date, so equal models make equal files.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, compresslevel=1)
        archive.writestr(zipfile.ZipInfo(COUNTS_MEMBER), counts_to_bytes(model.counts))
    return buffer.getvalue()


def starts_a_model(head: bytes) -> bool:
    """Whether a file's first 64 bytes are those of a model."""
    return head.startswith(b"PK") and _DOCUMENT.encode() in head


def model_from_bytes(content: bytes, name: str) -> FittedModel:
    """Read the content of a model's file, of this format or an earlier one. `name` is for messages."""
    if not starts_a_model(content[:64]):
        raise DnbError(f"{name} is not a dnb model. Give the file that `dnb train --out` wrote.")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            document = json.loads(archive.read(_DOCUMENT))
            if (found := document["format_version"]) > FORMAT_VERSION:
                raise DnbError(f"{name} has model format {found}; this dnb reads up to {FORMAT_VERSION}. Upgrade dnb.")
            members = {member: archive.read(member) for member in archive.namelist() if member != _DOCUMENT}
        model = (from_format_1 if found == 1 else from_document)(document, members)
        check_model(model)
    except DnbError:
        raise
    except _BAD_BYTES + _BAD_FIELDS as error:
        raise DnbError(f"The model {name} is corrupt ({error}). Copy it again, or retrain.") from error
    return model
