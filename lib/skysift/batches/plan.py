"""From a batch file to its jobs."""

import hashlib
import itertools
import math
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ..errors import InputError

MOST_JOBS = 10_000
_LONGEST_NAME = 80


@dataclass(frozen=True)
class Job:
    """``own`` holds the parameters that set it apart, and ``parameters`` all that were given."""

    folder: Path
    own: dict[str, Any]
    parameters: dict[str, Any]


class _Loader(yaml.CBaseLoader):
    """Reads every value as text, as on the command line, and refuses a key given twice."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        for key, count in Counter(str(key.value) for key, _ in node.value).items():
            if count > 1:
                raise yaml.MarkedYAMLError(None, None, f"{key} is given twice", node.start_mark)
        return super().construct_mapping(node, deep)


def read_batch(path: Path) -> Any:
    """Return the content of a YAML file."""
    try:
        return yaml.load(path.expanduser().read_bytes(), _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = " YAML is indented with spaces, not tabs." * ("token" in str(error.problem))
        raise InputError(f"{path}, line {line}: {error.problem}.{hint}") from None
    except yaml.YAMLError:
        raise InputError(f"{path} is not text in UTF-8; save it again as that.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None


def split_batch(content: Any) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return the parameters that all jobs share, and each job's own."""
    shared = {"jobs": content} if isinstance(content, list) else content
    if not isinstance(shared, dict) or not shared.keys() & {"jobs", "grid"}:
        raise InputError("A batch is a list of jobs, or has 'jobs:' or 'grid:' at its top level.")
    shared = dict(shared)
    listed, grid = shared.pop("jobs", [{}]), shared.pop("grid", {})
    if not (isinstance(listed, list) and all(isinstance(job, dict) for job in listed)):
        raise InputError("Each of a batch's jobs is written as '- name: value'.")
    if not (isinstance(grid, dict) and all(isinstance(axis, list) for axis in grid.values())):
        raise InputError("Each line of a batch's grid is written as 'name: [value, value]'.")
    for name in grid.keys() & {name for job in listed for name in job}:
        raise InputError(f"{name} is both in the batch's grid and in a job; give it in one.")
    if not 0 < (count := len(listed) * math.prod(map(len, grid.values()))) <= MOST_JOBS:
        raise InputError(f"The batch has {count:,} jobs; it can have from 1 to {MOST_JOBS:,}.")
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    return shared, [job | point for job in listed for point in points]


def _words(value: Any) -> str:
    if isinstance(value, list):
        return "+".join(map(_words, value))
    return re.sub(r"\.(fits?|par)(\.gz|\.fz)?$", "", Path(str(value)).name, flags=re.IGNORECASE)


def plan_jobs(shared: dict[str, Any], owns: list[dict[str, Any]], folder: Path) -> list[Job]:
    """Give each job a folder that is named after its own values, whatever its place in the list."""
    texts = ("_".join(f"{name}-{_words(value)}" for name, value in own.items()) for own in owns)
    names = [re.sub(r"[^\w.+-]+", "-", text, flags=re.ASCII) or "defaults" for text in texts]
    uses, jobs = Counter(name.lower() for name in names), []
    for name, own in zip(names, owns, strict=True):
        if uses[name.lower()] > 1 or len(name) > _LONGEST_NAME:
            name = f"{name[:_LONGEST_NAME]}-{hashlib.sha256(repr(own).encode()).hexdigest()[:8]}"
        place = Path(own.get("output_dir") or folder / name).expanduser().absolute()
        jobs.append(Job(place, own, shared | own | {"output_dir": str(place)}))
    for place, count in Counter([folder.resolve(), *(j.folder.resolve() for j in jobs)]).items():
        if count > 1:
            raise InputError(f"{place} would be used twice; is a job listed twice?")
    return jobs
