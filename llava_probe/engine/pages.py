"""Who holds which page of the key-value pool."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Count = TypeVar("Count", int, Ints)

PAGE = 16  # tokens
NO_PAGE = 0  # Fills out page tables. It is never lent, so padding may read and write it freely.


def pages_for(tokens: Count) -> Count:
    return (tokens + PAGE - 1) // PAGE


class Pages:
    """Lends pages 1 to `total`, and counts each page's holders so that forked rows can share."""

    def __init__(self, total: int) -> None:
        self.total = total
        self.holders = np.zeros(total + 1, np.int64)

    @property
    def free(self) -> int:
        return self.total - int(np.count_nonzero(self.holders[1:]))

    def take(self, count: int) -> Ints:
        # Lowest first, so that memory which a small job never needs is never touched.
        pages = np.flatnonzero(self.holders[1:] == 0)[:count] + 1
        self.holders[pages] = 1
        return pages

    def share(self, pages: Ints) -> None:
        np.add.at(self.holders, pages[pages != NO_PAGE], 1)

    def release(self, pages: Ints) -> None:
        np.subtract.at(self.holders, pages[pages != NO_PAGE], 1)
