"""What Arrow's parser leaves to us: where a block's rows end, and quotes that it would misread."""

import numpy as np

from dnb.jit import Integers, kernel

_QUOTE, _BACKSLASH, _SPACE, _NEWLINE, _RETURN, _POINT, _ZERO, _NINE = b'"\\ \n\r.09'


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


def mend_quotes(data: np.ndarray, separator: int, width: int, is_last: bool) -> tuple[int, int, bool]:
    """Rewrite `\\"` in a quoted cell as `""`, and move a quote that follows spaces in front of them.

    Gives where the last whole row ends; where a quote opens that swallows rows of `width` cells, or else -1; and
    whether any quoted cell goes on after its closing quote.
    """
    rows_end, stray, is_loose = found = _scan(data, separator, width, is_last, False)
    is_standard = rows_end and stray < 0 and not is_loose  # Then a backslash is just a character.
    return found if is_standard else _scan(data, separator, width, is_last, True)


@kernel
def _scan(data: np.ndarray, separator: int, width: int, is_last: bool, has_escapes: bool) -> tuple[int, int, bool]:
    size, at, column, rows_end, is_loose, is_spaced = len(data), 0, 0, 0, False, False
    stray, doubt, starts = -1, 0, np.zeros(width + 1, np.int64)
    while at < size:
        start = at
        while at < size and data[at] == _SPACE and separator != _SPACE:
            at += 1
        if column:
            is_spaced = at > start
        if at < size and data[at] == _QUOTE:
            data[at], data[start] = data[start], _QUOTE
            at, lines = _closing_quote(data, at + 1, separator, has_escapes)
            if at >= size and is_last:
                return rows_end, start, is_loose
            if at >= size - 1 and not is_last:
                break
            goes_on = at + 1 < size and not _ends_cell(data[at + 1], separator)
            is_loose |= goes_on
            if lines and goes_on and data[at + 1] != _SPACE:
                return rows_end, start, True
            if lines and _holds_rows(data[: at + 1], start, separator, column, starts[:width], is_spaced):
                if lines > 2 or _ends_cell(data[start + 1], separator):
                    return rows_end, start, True
                stray, doubt = start if stray < 0 else stray, doubt + 1
            elif lines:  # Among cells that are clearly meant, a few short ones look like rows by chance.
                doubt -= 1
        else:
            starts[min(column, width)] = at
        while at < size and not _ends_cell(data[at], separator):
            at += 1
        at, column = at + 1, column + 1
        if at <= size and data[at - 1] != separator:
            rows_end, column = at, 0
    return size if is_last else rows_end, stray if doubt >= 0 else -1, is_loose


@kernel
def _closing_quote(data: np.ndarray, at: int, separator: int, has_escapes: bool) -> tuple[int, int]:
    """Where the cell that is open `at` closes, and how many line breaks it has. Escaped quotes get doubled."""
    size, lines, is_within_escapes = len(data), 0, False
    while at < size:
        if data[at] == _BACKSLASH and has_escapes and at + 3 < size and data[at + 1] == _QUOTE:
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
        lines += _ends_line(data[at]) & ~_ends_line(data[at - 1])
        at += 1
    return at, lines


@kernel
def _holds_rows(data: np.ndarray, start: int, separator: int, column: int, starts: Integers, is_spaced: bool) -> bool:
    """Whether the last cell, from `start`, would end one row and begin a later one without its quotes.

    Up to two separators could be chance, so then it must also have numbers like the cells before, at `starts`.
    """
    width, first_column, at = len(starts), column, start + 1
    lines, whole_lines, separators, digits, is_alike = 1, 0, 0, 0, True
    while at < len(data) - 1:
        is_new_line = _ends_line(data[at - 1])
        is_new_cell = data[at - 1] == separator or (is_new_line and not _ends_line(data[at]))
        if is_new_cell and column != first_column and column < width:
            before = _whole_digits(data, starts[column], separator)
            digits, is_alike = digits + before, is_alike and before == _whole_digits(data, at, separator)
        if data[at] == _QUOTE:
            if not (_ends_cell(data[at - 1], separator) and _ends_cell(data[at + 2], separator)):
                return False  # Whoever doubled a quote within the text meant the outer ones too.
            at += 1
        elif _ends_line(data[at]) and not is_new_line:
            lines, whole_lines, column = lines + 1, whole_lines + (column == width - 1), 0
        elif data[at] == separator:  # Prose has a space after a comma.
            column, separators = column + 1, separators + (is_spaced or data[at + 1] != _SPACE)
        at += 1
    are_ditto_marks = _ends_cell(data[start + 1], separator) and _ends_cell(data[-2], separator)
    is_enough = separators >= (1 if are_ditto_marks or (digits and is_alike) else 3)
    return is_enough and whole_lines + (column == first_column) > 0.9 * lines


@kernel
def _whole_digits(data: np.ndarray, start: int, separator: int) -> int:
    """How many digits a cell has before any decimal point, or 0 unless it is a number."""
    at = start
    while at < len(data) - 1 and _ZERO <= data[at] <= _NINE:
        at += 1
    return at - start if data[at] == _POINT or _ends_cell(data[at], separator) else 0


@kernel
def _ends_cell(byte: int, separator: int) -> bool:
    return (byte == separator) | _ends_line(byte)


@kernel
def _ends_line(byte: int) -> bool:
    return (byte == _NEWLINE) | (byte == _RETURN)
