"""Spreading a batch's jobs over GPUs, cores or a cluster."""

import os
import queue
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from jupyter_core.utils import ensure_event_loop

from ..clusters import on_cluster
from ..errors import InputError
from ..headless import run_notebook
from ..notebook_files import Notebook
from ..parameters import PiecewiseParameters
from ..progress import HEADLESS, QUIET
from ..provenance import checksums, versions
from ..runs import open_run
from ..tiling import run_pieces, worker_count
from ..workspace import Workspace
from .index import Outcome, check_index, write_index
from .plan import Job, plan_jobs, read_batch, split_batch

#: Without GPUs, no more jobs run at once than the free memory holds at this size.
JOB_BYTES = 4 * 10**9


def run_batch(
    name: str,
    batch: Any,
    parameters: Mapping[str, Any] | None = None,
    *,
    workers: int | None = None,
    watch: Callable[[Outcome], None] | None = None,
) -> tuple[Path, list[Outcome]]:
    """Run a bundled notebook for each job that is not finished. Return the index and the outcomes.

    Parameters
    ----------
    batch : path, list or dict
        A YAML file, or what one would hold.
    parameters : dict, optional
        Replace those that the batch's jobs share. ``output_dir`` is the batch's folder, and
        ``scheduler`` a cluster to run the jobs on.
    workers : int, optional
        The jobs to run at once on this machine. By default one for each GPU, or else each core.
    watch : callable, optional
        Is given each job's outcome.
    """
    if workers is not None and workers < 1:
        raise InputError(f"workers={workers} must be 1 or more.")
    notebook = Notebook(name)
    is_file = isinstance(batch, str | os.PathLike)
    shared, owns = split_batch(read_batch(Path(batch)) if is_file else batch)
    shared |= parameters or {}
    folder = Path(shared.pop("output_dir", None) or f"runs/{notebook.name}-batch")
    folder, scheduler = folder.expanduser().absolute(), shared.pop("scheduler", None)
    scheduler = None if scheduler in PiecewiseParameters.NONE else scheduler
    notebook.kind.check_names({*shared, *(key for own in owns for key in own)})
    outcomes = [_checked(notebook, job) for job in plan_jobs(shared, owns, folder)]
    waiting = [k for k, outcome in enumerate(outcomes) if outcome.state == "waiting"]
    index, workspace = folder / "index.html", Workspace(folder)
    check_index(index)
    publish = partial(write_index, index, f"skysift {notebook.name}", outcomes)
    for outcome in outcomes:
        if watch and outcome.state == "failed":
            watch(outcome)
    workspace.claim()
    try:
        publish()
        with on_cluster(scheduler):
            if scheduler is None:
                slots = _slots(len(waiting), workers)
                work, workers = partial(_run_in_slot, slots, name), slots.qsize()
            else:
                work = partial(_run, {}, name)
            jobs = [outcomes[k].job for k in waiting]
            results = run_pieces(work, jobs, workers=workers, ahead=len(jobs))
            for k, outcome in zip(waiting, results, strict=True):
                outcomes[k] = outcome
                publish()
                if watch:
                    watch(outcome)
    finally:
        workspace.release()
    return index, outcomes


def _checked(notebook: Notebook, job: Job) -> Outcome:
    """Check a job's parameters and make its paths absolute, as a cluster's workers need them."""
    try:
        values = notebook.check(job.parameters).model_dump(mode="json", include={*job.parameters})
    except InputError as error:
        return Outcome(job, "failed", str(error))
    return Outcome(replace(job, parameters=values), "waiting")


def _gpus() -> list[str]:
    """Return the names by which ``CUDA_VISIBLE_DEVICES`` picks each of this process's GPUs."""
    import torch

    count, visible = torch.cuda.device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    return (visible.split(",") if visible else [str(k) for k in range(count)])[:count]


def _slots(jobs: int, workers: int | None) -> queue.SimpleQueue[dict[str, str]]:
    """Return, for each job that may run at once, the variables that give it its share."""
    gpus, cores = _gpus(), worker_count()
    usual = len(gpus) or min(cores, psutil.virtual_memory().available // JOB_BYTES)
    count = max(min(workers or usual, jobs), 1)
    threads = dict.fromkeys(("DASK_NUM_WORKERS", "OMP_NUM_THREADS"), str(max(cores // count, 1)))
    slots: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
    for k in range(count):
        slots.put(threads | ({"CUDA_VISIBLE_DEVICES": gpus[k % len(gpus)]} if gpus else {}))
    return slots


def _run_in_slot(slots: queue.SimpleQueue[dict[str, str]], name: str, job: Job) -> Outcome:
    variables = slots.get()
    try:
        return _run(variables, name, job)
    finally:
        slots.put(variables)


def _run(variables: dict[str, str], name: str, job: Job) -> Outcome:
    try:
        skipped = _is_finished(Notebook(name), job)
        if not skipped:
            with closing(ensure_event_loop()):  # Papermill would leave this thread's loop open.
                run_notebook(name, job.parameters, variables | {HEADLESS: QUIET})
        seconds = open_run(job.folder).record["timings"]["total"]
        return Outcome(job, "skipped" if skipped else "done", seconds=seconds)
    except (InputError, OSError) as error:
        return Outcome(job, "failed", str(error))
    except Exception as error:  # Whatever stops one job must not stop the others.
        kind, text = getattr(error, "ename", type(error).__name__), getattr(error, "evalue", error)
        return Outcome(job, "failed", f"{kind}: {text}")


def _is_finished(notebook: Notebook, job: Job) -> bool:
    """Say whether the job's folder holds a whole run of these parameters, inputs and skysift."""
    try:
        run = open_run(job.folder)
    except InputError:
        return False
    checked = notebook.check(job.parameters)
    aside = dict.fromkeys(("output_dir", "scheduler"))
    return (
        run.notebook == notebook.name
        and run.parameters | aside == checked.model_dump(mode="json") | aside
        and run.record["versions"]["skysift"] == versions()["skysift"]
        and all((job.folder / name).exists() for name in (*run.products, "report.html"))
        and run.record["input_checksums"] == checksums(checked.inputs())
    )
