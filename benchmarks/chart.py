"""The README's chart: on each table, the default model's loss and speed beside LightGBM's."""

from collections.abc import Iterator, Sequence
from html import escape
from math import log2

from benchmarks.results import Accuracy

_WIDTH, _TOP, _ROW = 800, 64, 20
_NAMES_END, _LOSS_ZERO, _SPEED_ZERO = 165, 400, 520
_PER_LOSS, _PER_DOUBLING = 360, 44
_BETTER, _WORSE = "#1f6fb2", "#c8551b"


def as_svg(results: Sequence[Accuracy]) -> str:
    """Bars start where dnb and LightGBM are level. Speed is on a scale of doublings."""
    height = _TOP + _ROW * len(results) + 12
    parts = [
        f'<rect width="{_WIDTH}" height="{height}" fill="white"/>',
        _text(_NAMES_END + 15, 24, "Test log loss", weight="bold"),
        _text(_NAMES_END + 15, 42, "against LightGBM's; lower is better"),
        _text(_SPEED_ZERO, 24, "Training speed", weight="bold"),
        _text(_SPEED_ZERO, 42, "times that of LightGBM; higher is better"),
    ]
    for at, result in enumerate(results):
        y, change = _TOP + _ROW * at, result.ratio - 1
        parts.append(_text(_NAMES_END, y + 11, result.work.partition(", against")[0].replace("`", ""), "end"))
        parts += _bar(_LOSS_ZERO, y, change * _PER_LOSS, f"{change:+.1%}".replace("-", "−"), change <= 0)
        parts += _bar(_SPEED_ZERO, y, log2(result.speed) * _PER_DOUBLING, f"{result.speed:.1f}×", result.speed >= 1)
    parts += [f'<path d="M{x} {_TOP - 6}V{height - 8}" stroke="#444"/>' for x in (_LOSS_ZERO, _SPEED_ZERO)]
    style = 'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#222"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" {style}>'
    return "\n".join([head, *parts, "</svg>\n"])


def _bar(zero: float, y: float, length: float, label: str, is_better: bool) -> Iterator[str]:
    colour = _BETTER if is_better else _WORSE
    yield f'<rect x="{zero + min(length, 0):.1f}" y="{y}" width="{abs(length):.1f}" height="14" fill="{colour}"/>'
    yield _text(zero + length + (5 if length >= 0 else -5), y + 11, label, "start" if length >= 0 else "end")


def _text(x: float, y: float, words: str, anchor: str = "start", weight: str = "normal") -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}" font-weight="{weight}">{escape(words)}</text>'
