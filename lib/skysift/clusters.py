"""Sending the pieces of a job to a Dask ``distributed`` cluster."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .errors import InputError
from .scratch import ScratchFile

if TYPE_CHECKING:
    from distributed import Client

#: Where this thread's pieces go. The threads that run pieces do not inherit it.
CLUSTER: ContextVar[Client | None] = ContextVar("cluster", default=None)


@contextlib.contextmanager
def on_cluster(scheduler: Any) -> Iterator[None]:
    """Run the tiles and chunks of all work within the block on a cluster.

    The workers need the same skysift, and must see the input files and TMPDIR under the same paths.

    Parameters
    ----------
    scheduler : str, cluster or None
        An address such as ``"tcp://head:8786"``, the path of a scheduler file, or a cluster object
        such as a ``SLURMCluster``. With None, work stays where it was.
    """
    if scheduler is None:
        yield
        return
    with _connect(scheduler) as client:
        _check_worker(client)
        with CLUSTER.set(client):
            yield


def _connect(scheduler: Any) -> Client:
    from distributed import Client

    is_file = str(scheduler).endswith(".json")
    if is_file and not Path(scheduler).is_file():
        raise InputError(f"The scheduler file {scheduler} does not exist.")
    try:
        place = {"scheduler_file" if is_file else "address": scheduler}
        return Client(**place, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"scheduler={scheduler!r} cannot be reached: {error}") from None


def _check_worker(client: Client) -> None:
    """Wait for a worker, and raise if it could not do what this process would."""
    probe = ScratchFile()
    theirs, shared = client.submit(_inspect, probe.path).result()
    if theirs != (ours := version("skysift")):
        raise InputError(f"The cluster has skysift {theirs} and this is {ours}; install the same.")
    if not shared:
        raise InputError(
            f"The cluster's workers cannot see {probe.path.parents[1]}; set TMPDIR to a folder "
            "that they share with this machine."
        )


def _inspect(path: Path) -> tuple[str, bool]:
    return version("skysift"), path.exists()


def cluster_threads(client: Client) -> int:
    """Return how many pieces the cluster can run at this moment."""
    return sum(client.nthreads().values())


class _Parcel:
    """Keeps Dask from searching a function or a piece for tasks."""

    def __init__(self, content: Any) -> None:
        self.content = content

    def deliver(self) -> _Parcel:
        return self

    def call(self, piece: _Parcel) -> Any:
        return self.content(piece.content)


def remote(client: Client, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Return a function that has the cluster call ``function``, which is sent only once."""
    # Unlike scattered data, a task's result can be made again when its worker dies.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        sent = client.submit(_Parcel.deliver, _Parcel(function), pure=False)
    return lambda piece: client.submit(_Parcel.call, sent, _Parcel(piece), pure=False).result()
