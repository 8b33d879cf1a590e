"""The formats of `dnb export`. Each is a function of the model, the destination if any, and the options given."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import dnb
from dnb.api import arguments
from dnb.cli import terminal
from dnb.cli.options import as_flag
from dnb.errors import DnbError
from dnb.options import schema


class Format(NamedTuple):
    """How to write a format, and which of the command's options it takes."""

    write: Callable[..., None]
    options: Collection[str] = ()


def export(model: str, format_: str, out: str | None, options: Mapping[str, Any]) -> None:
    """Write a model in a format: to `out`, whole or not at all, or else to standard output."""
    chosen, typed = FORMATS[format_], {name: value for name, value in options.items() if value not in (None, ())}
    if stray := [name for name in typed if name not in chosen.options]:
        raise DnbError(f"{as_flag(stray[0])} does not go with {as_flag('format', format_)}. Leave it out.")
    chosen.write(dnb.load(model), out, **typed)


def _sql(model: "dnb.Model", out: str | None, **options: Any) -> None:
    _deliver(model.to_sql(**options) + "\n", out, "query", lambda start: start.startswith(b"WITH") and b"dnb" in start)


def _scorecard(model: "dnb.Model", out: str | None) -> None:
    card = model.to_scorecard()
    headings = card.partition("\n")[0].encode()
    mark = "\ufeff" if out and not card.isascii() else ""  # Without it, Excel does not read the file as UTF-8.
    _deliver(mark + card, out, "scorecard", lambda start: headings in start)


def _onnx(model: "dnb.Model", out: str | None) -> None:
    if out is None:
        raise DnbError(f"An ONNX graph is not text. Name a file for it with {as_flag('out')}.")
    producer = b"\x12\x03dnb"  # as Protocol Buffers write it, after the two bytes of the IR version
    _deliver(model.to_onnx(), out, "graph", lambda start: start[2:].startswith(producer))


def _mlflow(model: "dnb.Model", out: str | None) -> None:
    from dnb.io.storage.locations import shown

    if out is None:
        raise DnbError(f"An MLflow model is a folder. Name one with {as_flag('out')}.")
    model.save_mlflow(out)
    terminal.show(f"Wrote {shown(out)}")


def _deliver(content: str | bytes, out: str | None, kind: str, starts_one: Callable[[bytes], bool]) -> None:
    from dnb.io.storage.locations import check_replaceable, shown, write_whole

    if out is None:
        print(content, end="")
        return
    check_replaceable(out, kind, starts_one)
    write_whole(out, content.encode() if isinstance(content, str) else content)
    terminal.show(f"Wrote {shown(out)}")


FORMATS = {
    "sql": Format(_sql, schema(arguments.Export)),
    "onnx": Format(_onnx),
    "mlflow": Format(_mlflow),
    "scorecard": Format(_scorecard),
}
