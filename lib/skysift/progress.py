"""Progress bars that go where the user is looking."""

import os
import sys
import threading
from typing import Any

#: Set by ``skysift run`` for its kernel, whose notebook nobody is watching.
HEADLESS = "SKYSIFT_HEADLESS"
#: Its value for the jobs of a batch, which share one terminal.
QUIET = "quiet"
# tqdm's own lock is a semaphore, which Python reports as leaked when a kernel is shut down.
_LOCK = threading.RLock()


def progress_bar(**options: Any) -> Any:
    """Return a tqdm bar: a widget in a notebook, else text on the terminal."""
    if HEADLESS in os.environ:
        from tqdm import tqdm as text_bar

        text_bar.set_lock(_LOCK)
        if os.environ[HEADLESS] == QUIET:
            options["disable"] = True
        return text_bar(file=sys.__stderr__, leave=False, delay=1, **options)
    from tqdm.auto import tqdm

    return tqdm(**options)


def announce(message: str) -> None:
    """Tell someone who watches ``skysift run`` on a terminal what is being done."""
    if os.environ.get(HEADLESS, QUIET) != QUIET and os.isatty(2):
        print(message, file=sys.__stderr__, flush=True)
