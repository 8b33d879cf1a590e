"""What Arrow's parser leaves to us: where a block's rows end, and quotes that it would misread."""

import numpy as np

from dnb.jit import kernel

_QUOTE, _BACKSLASH, _SPACE, _NEWLINE, _RETURN, _ZERO, _NINE = b'"\\ \n\r09'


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
    stray, doubt, are_numbers = -1, 0, np.zeros(width + 1, np.bool_)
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
            # Where most such cells are clearly meant, the few that look like rows are so by chance.
            if lines and _holds_rows(data[start : at + 1], separator, column, are_numbers[:width], is_spaced):
                stray, doubt = start if stray < 0 else stray, doubt + lines
            else:
                doubt -= lines
        else:
            are_numbers[min(column, width)] = at < size and _is_digit(data[at])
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
def _holds_rows(cell: np.ndarray, separator: int, column: int, are_numbers: np.ndarray, is_spaced: bool) -> bool:
    """Whether a cell, with its quotes, would be the end of one row and the start of a later one without them.

    Up to two separators could be chance, so then the cells must also have numbers where the row before has them.
    """
    width, first_column, at = len(are_numbers), column, 1
    lines, whole_lines, separators, numbers, is_alike = 1, 0, 0, 0, True
    while at < len(cell) - 1:
        if cell[at] == _QUOTE:
            if not (_ends_cell(cell[at - 1], separator) and _ends_cell(cell[at + 2], separator)):
                return False  # Whoever doubled a quote within the text meant the outer ones too.
            at += 1
        elif _ends_line(cell[at]) and not _ends_line(cell[at - 1]):
            lines, whole_lines, column = lines + 1, whole_lines + (column == width - 1), 0
        elif cell[at] == separator:  # Prose has a space after a comma.
            column, separators = column + 1, separators + (is_spaced or cell[at + 1] != _SPACE)
        elif _ends_cell(cell[at - 1], separator) and column != first_column and column < width:
            numbers, is_alike = numbers + are_numbers[column], is_alike and are_numbers[column] == _is_digit(cell[at])
        at += 1
    are_ditto_marks = _ends_cell(cell[1], separator) and _ends_cell(cell[-2], separator)
    is_enough = separators >= (1 if are_ditto_marks or (numbers and is_alike) else 3)
    return is_enough and whole_lines + (column == first_column) > 0.9 * lines


@kernel
def _is_digit(byte: int) -> bool:
    return (byte >= _ZERO) & (byte <= _NINE)


@kernel
def _ends_cell(byte: int, separator: int) -> bool:
    return (byte == separator) | _ends_line(byte)


@kernel
def _ends_line(byte: int) -> bool:
    return (byte == _NEWLINE) | (byte == _RETURN)
