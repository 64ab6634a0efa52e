"""Temporary files in TMPDIR, which do not pile up when processes are killed."""

import contextlib
import os
import shutil
import socket
import tempfile
import weakref
from functools import cache
from pathlib import Path

from filelock import FileLock

from .errors import InputError


class _Folder:
    """This process's folder. The lock on it ends with the process, however that ends."""

    def __init__(self, parent: str) -> None:
        # On some network disks a lock holds only within one machine.
        prefix = f"skysift-{socket.gethostname()}."
        for folder in {path.parent for path in Path(parent).glob(f"{prefix}????????/*.scratch")}:
            with contextlib.suppress(OSError), FileLock(folder / "lock", timeout=0):
                shutil.rmtree(folder)
        self.path = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        self._lock = FileLock(self.path / "lock", thread_local=False)
        self._lock.acquire()
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


_folders: list[_Folder] = []


@cache
def _folder(parent: str) -> Path:
    # Two threads can get here at once, and both folders must then stay.
    _folders.append(made := _Folder(parent))
    return made.path


class ScratchFile:
    """A temporary file that is deleted when nothing in this process refers to it any more."""

    def __init__(self, size: int = 0) -> None:
        parent = tempfile.gettempdir()
        folder = _folder(parent)
        if size > (free := shutil.disk_usage(parent).free):
            raise InputError(
                f"{size / 1e9:.3g} GB of scratch space is needed and {parent} has "
                f"{free / 1e9:.3g} GB; set TMPDIR to a larger disk."
            )
        handle, name = tempfile.mkstemp(suffix=".scratch", dir=folder)
        self.path = Path(name)
        weakref.finalize(self, self.path.unlink, missing_ok=True)
        with os.fdopen(handle, "wb") as file:
            file.truncate(size)
