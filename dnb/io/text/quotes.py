"""What Arrow's parser leaves to us about quotes: where a block's rows end, and quotes that it would misread."""

import numpy as np

from dnb.jit import kernel

_QUOTE, _BACKSLASH, _SPACE, _NEWLINE, _RETURN = b'"\\ \n\r'


@kernel
def mend_quotes(data: np.ndarray, separator: int, width: int, is_last: bool) -> tuple[int, int, bool]:
    """Rewrite `\\"` in a quoted cell as `""`, and move a quote that follows spaces in front of them.

    Gives where the last whole row ends; where a quote opens that swallows rows of `width` cells, or else -1; and
    whether any quoted cell goes on after its closing quote.
    """
    size, at, rows_end, is_loose, is_spaced = len(data), 0, 0, False, False
    while at < size:
        start = at
        while at < size and data[at] == _SPACE != separator:
            at += 1
        is_spaced = at > start if start > rows_end else is_spaced
        if at < size and data[at] == _QUOTE:
            data[at], data[start] = data[start], _QUOTE
            at, lines, marks, inner, escaped = at + 1, 0, 0, 0, 0
            while at < size and not (data[at] == _QUOTE and (at + 1 == size or data[at + 1] != _QUOTE)):
                if data[at] == _BACKSLASH and at + 3 < size and data[at + 1] == _QUOTE:
                    is_doubled = data[at + 2] == _QUOTE  # The cell may just end with a backslash, as a path does.
                    if is_doubled == _ends_cell(data[at + 2 + is_doubled], separator) or escaped % 2 > is_doubled:
                        data[at], escaped = _QUOTE, escaped + 1
                is_cell = at + 2 < size and _ends_cell(data[at - 1], separator) and _ends_cell(data[at + 2], separator)
                inner += data[at] == _QUOTE and not is_cell
                lines += _ends_cell(data[at], _NEWLINE) and not _ends_cell(data[at - 1], _NEWLINE)
                marks += data[at] == separator and at + 1 < size and (is_spaced or data[at + 1] != _SPACE)
                at += 1 + (data[at] == _QUOTE)
            if at >= size - (not is_last):
                return rows_end, start if is_last else -1, is_loose
            goes_on = at + 1 < size and not (_ends_cell(data[at + 1], separator) or data[at + 1] == _SPACE)
            is_loose |= at + 1 < size and not _ends_cell(data[at + 1], separator)
            is_ditto = _ends_cell(data[start + 1], separator) and _ends_cell(data[at - 1], separator)
            holds_rows = (
                not inner and marks >= 3 - 2 * is_ditto and abs(marks - lines * (width - 1)) < min(width - 1, lines)
            )
            if lines and (goes_on or holds_rows):
                return rows_end, start, True
        while at < size and not _ends_cell(data[at], separator):
            at += 1
        at += 1
        rows_end = at if at <= size and data[at - 1] != separator else rows_end
    return size if is_last else rows_end, -1, is_loose


@kernel
def _ends_cell(byte: int, separator: int) -> bool:
    return (byte == separator) | (byte == _NEWLINE) | (byte == _RETURN)
