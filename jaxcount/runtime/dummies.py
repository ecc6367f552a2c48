"""Find a factor's dummy columns in a design, whose products with each other need not be summed."""

import numpy as np

# Fewer save too little to repay looking for them.
_LEAST_COLUMNS = 8
# These are enough to rule out a design of numbers.
_FIRST_ROWS = 64


def _longest_run(columns: np.ndarray) -> range:
    longest, first, taken = range(0), 0, np.zeros(columns.shape[1], bool)
    for place, column in enumerate(columns):
        if (taken & (own := column != 0)).any():
            first, taken[:] = place, False
        taken |= own
        longest = max(longest, range(first, place + 1), key=len)
    return longest if len(longest) >= _LEAST_COLUMNS else range(0)


def exclusive_columns(columns: np.ndarray) -> range:
    """Of (columns, rows): a long run in which no row has two that are not 0, but never all of them."""
    if len(columns) <= _LEAST_COLUMNS or not _longest_run(columns[:, :_FIRST_ROWS]):
        return range(0)
    found = _longest_run(columns)
    return found[1:] if len(found) == len(columns) else found
