"""Telling a file's format: by its suffix if that is a usual one, and else by its first bytes."""

import re
from pathlib import PurePosixPath

from dnb.errors import BadFileError, DnbError
from dnb.io.storage.listing import Listing, opened
from dnb.io.storage.locations import locate

PARQUET, ZIP = "Parquet", "zip"
_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd", b"\x04\x22\x4d\x18": "lz4", b"\xfd7zXZ": "xz"}
HEAD_BYTES = 512

_SUFFIXES = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), PARQUET),
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv", ".txt", ".data", ".dat", ".xlsx", ".xlsm"), "delimited"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "JSON Lines"),
}
_PACKED = re.compile(r"\.(gz|bz2|zst|lz4|xz|zip)$")
_SIGNATURES = {
    rb"PAR[1E]": PARQUET,
    rb"PK\x03\x04": ZIP,
    rb"ORC[\x00-\x1f]": "ORC",
    rb"Obj\x01": "Avro",
    rb"ARROW1|FEA1|\xff\xff\xff\xff": "Arrow or Feather",
    rb"SQLite format": "SQLite",
    rb"(?s).{8}DUCK": "DuckDB",
    rb"\xd0\xcf\x11\xe0": "Excel 97 (.xls)",
    rb"\x89HDF": "HDF5",
    rb"\x93NUMPY": "NumPy",
    rb"\x80[\x02-\x05]": "Python pickle",
    rb"\x00{12}\xc2\xea\x81\x60": "SAS",
    rb"RDX[23]\n|X\n\x00\x00": "R data",
    rb"(?s).{257}ustar": "tar",
    rb"7z\xbc\xaf|Rar!": "7z or RAR",
}
_TEXT_SIGNATURES = {
    rb"%PDF": "PDF",
    rb"<stata_dta>": "Stata",
    rb"\$FL[23]@": "SPSS",
    rb"HEADER RECORD\*": "SAS",
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html)": "XML or HTML",
}
_MOST_OPENED = 8


def format_of(head: bytes) -> str | None:
    """The format that a file's first bytes show. None for text, and for whatever is not known."""
    head = head[:HEAD_BYTES]
    is_binary = re.search(rb"[\x00-\x08\x15]|^[\x89\x93\xd0]", head)  # A header may begin with any letters.
    signatures = _SIGNATURES | _TEXT_SIGNATURES if is_binary else _TEXT_SIGNATURES
    return next((name for signature, name in signatures.items() if re.match(signature, head)), None)


def codec_of(head: bytes) -> str | None:
    """The compression that a file's first bytes show, if any."""
    return (
        "bz2" if re.match(rb"BZh\d1AY", head) else next((_CODECS[one] for one in _CODECS if head.startswith(one)), None)
    )


def wrong_format(name: str, found: str) -> BadFileError:
    """The error for a file of a format that dnb does not read, or not under that name."""
    fix = "Rename it." if found == PARQUET else "Convert it to Parquet or CSV, or give dnb a DataFrame of it."
    return BadFileError(
        name, f"{name} is in the format {found}, which dnb does not read{' as text' * (found == PARQUET)}", fix
    )


def are_text_files(listing: Listing) -> bool:
    """Whether the files are text rather than Parquet. A mix is refused: one kind is likely there by accident."""
    if listing.snapshot is not None:
        return False
    by_suffix = {PurePosixPath(_PACKED.sub("", file.name.lower())).suffix: file for file in reversed(listing.files)}
    kinds = {_SUFFIXES[suffix]: file.name for suffix, file in by_suffix.items() if suffix in _SUFFIXES}
    for file in [file for suffix, file in by_suffix.items() if suffix not in _SUFFIXES][:_MOST_OPENED]:
        with opened(locate(listing.url)[0], file) as handle:
            found = format_of(head := bytes(handle.read(HEAD_BYTES)))
        if found not in (None, PARQUET, ZIP):
            raise wrong_format(file.name, found)
        if head:
            kinds.setdefault(PARQUET if found == PARQUET else next(iter(kinds.keys() - {PARQUET}), "text"), file.name)
    if len(kinds) > 1:
        raise DnbError(
            f"{listing.name} mixes kinds of file, such as {' and '.join(kinds.values())}. Choose one with a glob "
            "such as '*.parquet'."
        )
    return PARQUET not in kinds
