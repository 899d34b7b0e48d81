"""The errors that users are meant to read."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches

FETCH = "llava-probe fetch STUDY"  # The command line puts the user's own arguments in its place.
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class InputError(Exception):
    """Something that the user can mend. The message names the cause and the mend."""


class StoppedEarly(Exception):
    """The work cannot go on for now, and all that was finished is saved. The message says why."""


class DeviceLost(Exception):
    """A failed speed-up has left the GPU unusable until the process starts again without it."""

    def __init__(self, speedup: str) -> None:
        super().__init__(speedup)
        self.speedup = speedup


def did_you_mean(word: str, options: Iterable[str]) -> str:
    """A sentence, with its leading space, that offers the nearest option; empty if none is near."""
    by_folded = {option.casefold(): option for option in options}
    nearest = get_close_matches(word.casefold(), by_folded, n=1)
    return f' Did you mean "{by_folded[nearest[0]]}"?' if nearest else ""
