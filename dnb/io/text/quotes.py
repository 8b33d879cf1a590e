"""What Arrow's parser leaves to us: where a block's rows end, and quotes that it would misread."""

import numpy as np

from dnb.jit import kernel

_QUOTE, _BACKSLASH, _SPACE, _NEWLINE, _RETURN = b'"\\ \n\r'


@kernel
def lines_end(data: np.ndarray, is_last: bool) -> int:
    """Where a block's last whole line ends."""
    end = len(data)
    while end and not is_last and not _ends_line(data[end - 1]):
        end -= 1
    return end


@kernel
def has_quotes(data: np.ndarray) -> bool:
    """Whether a block has any. The loop has no early exit, so that it vectorises."""
    found = False
    for at in range(len(data)):
        found |= data[at] == _QUOTE
    return found


@kernel
def mend_quotes(data: np.ndarray, separator: int, width: int, is_last: bool) -> tuple[int, int, bool]:
    """Rewrite `\\"` in a quoted cell as `""`, and move a quote that follows spaces in front of them.

    Gives where the last whole row ends; where a quote opens that swallows rows of `width` cells, or else -1; and
    whether any quoted cell goes on after its closing quote.
    """
    size, at, rows_end, is_loose, is_spaced = len(data), 0, 0, False, False
    while at < size:
        start = at
        while at < size and data[at] == _SPACE and separator != _SPACE:
            at += 1
        if start > rows_end:
            is_spaced = at > start
        if at < size and data[at] == _QUOTE:
            data[at], data[start] = data[start], _QUOTE
            at, has_lines = _closing_quote(data, at + 1, separator)
            if at >= (size if is_last else size - 1):
                return rows_end, start if is_last else -1, is_loose
            goes_on = at + 1 < size and not _ends_cell(data[at + 1], separator)
            is_loose |= goes_on
            is_unclosed = goes_on and data[at + 1] != _SPACE
            if has_lines and (is_unclosed or _holds_rows(data[start : at + 1], separator, width, is_spaced)):
                return rows_end, start, True
        while at < size and not _ends_cell(data[at], separator):
            at += 1
        at += 1
        if at <= size and data[at - 1] != separator:
            rows_end = at
    return size if is_last else rows_end, -1, is_loose


@kernel
def _closing_quote(data: np.ndarray, at: int, separator: int) -> tuple[int, bool]:
    """Where the cell that is open `at` closes, and whether it has a line break. Escaped quotes get doubled."""
    size, has_lines, is_within_escapes = len(data), False, False
    while at < size:
        if data[at] == _BACKSLASH and at + 3 < size and data[at + 1] == _QUOTE:
            # The backslash may be a mere character: the last of a path, or one before a doubled quote.
            if data[at + 2] == _QUOTE:
                is_escape = _ends_cell(data[at + 3], separator)
            else:
                is_escape = is_within_escapes or not _ends_cell(data[at + 2], separator)
            if is_escape:
                data[at], is_within_escapes = _QUOTE, not is_within_escapes
        if data[at] == _QUOTE:
            if at + 1 == size or data[at + 1] != _QUOTE:
                break
            at += 1
        has_lines |= _ends_line(data[at])
        at += 1
    return at, has_lines


@kernel
def _holds_rows(cell: np.ndarray, separator: int, width: int, is_spaced: bool) -> bool:
    """Whether a cell, with its quotes, has as many separators for each line break as rows would have."""
    at, lines, separators = 1, 0, 0
    while at < len(cell) - 1:
        if cell[at] == _QUOTE:
            if not (_ends_cell(cell[at - 1], separator) and _ends_cell(cell[at + 2], separator)):
                return False  # Whoever doubled a quote within the text meant the outer ones too.
            at += 1
        elif _ends_line(cell[at]) and not _ends_line(cell[at - 1]):
            lines += 1
        elif cell[at] == separator and (is_spaced or cell[at + 1] != _SPACE):  # Prose has a space after a comma.
            separators += 1
        at += 1
    are_ditto_marks = _ends_cell(cell[1], separator) and _ends_cell(cell[-2], separator)
    is_enough = separators >= (1 if are_ditto_marks else 3)
    return is_enough and abs(separators - lines * (width - 1)) < min(width - 1, lines)


@kernel
def _ends_cell(byte: int, separator: int) -> bool:
    return (byte == separator) | _ends_line(byte)


@kernel
def _ends_line(byte: int) -> bool:
    return (byte == _NEWLINE) | (byte == _RETURN)
