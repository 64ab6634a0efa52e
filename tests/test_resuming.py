import filecmp
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from astropy.table import QTable
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from skysift import InputError, open_run, start_run
from skysift.hi.searching import Candidates
from skysift.notebook_files import Notebook
from skysift.parameters import InputPath, PiecewiseParameters
from skysift.resuming import Journal, read_result, write_result
from skysift.scratch import ScratchFile
from skysift.tiling import run_pieces

leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
leaves |= arrays.arrays(arrays.floating_dtypes() | arrays.integer_dtypes(), (2, 3))
leaves |= st.floats(width=32).map(np.float32) | st.slices(9)
results = st.recursive(
    leaves,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.builds(Candidates, inner, inner),
    max_leaves=6,
)


@given(results)
def test_a_stored_result_comes_back_with_its_types(tmp_path_factory, result):
    path = tmp_path_factory.getbasetemp() / "piece.npz"
    write_result(path, result)
    assert repr(read_result(path)) == repr(result)


def test_a_result_that_would_need_pickle_is_refused(tmp_path):
    with pytest.raises(TypeError, match="could not be stored"):
        write_result(tmp_path / "piece.npz", [Path()])


def test_only_missing_and_damaged_pieces_are_computed_again(tmp_path):
    computed = []

    def job(**options):
        computed.clear()
        with Journal(tmp_path).open():
            work = lambda n: computed.append(n) or np.full(99, n)  # noqa: E731
            return [part[0] for part in run_pieces(work, range(5), workers=1, **options)]

    job()
    _, missing, short, altered, _ = sorted(tmp_path.glob("*/*.npz"))
    missing.unlink()
    short.write_bytes(short.read_bytes()[:99])
    altered.write_bytes(altered.read_bytes().replace(np.full(9, 3).tobytes(), bytes(72), 1))
    assert (job(), computed) == ([0, 1, 2, 3, 4], [1, 2, 3])
    assert (job(local=True), len(computed)) == ([0, 1, 2, 3, 4], 5)


class Example(PiecewiseParameters):
    notebook = "segmentation"
    map_path: InputPath
    seed: int = 0


@pytest.mark.parametrize("change", [None, "parameter", "input", "cell", "repeated cell"])
def test_pieces_are_reused_only_if_nothing_has_changed(change, tmp_path):
    source = tmp_path / "map.fits"
    source.write_text("1")
    cells = ["", *Notebook("segmentation")._code[:3]]
    given = {"output_dir": tmp_path / "out", "map_path": source, "In": cells}

    def attempt(answer):
        run = start_run(Example, given)
        with run.timed("work"):
            return run, list(run_pieces(lambda _: answer, [0]))

    attempt("old")
    if change == "parameter":
        given["seed"] = 1
    elif change == "input":
        before = source.stat()
        source.write_text("2")
        os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    elif change:
        cells.append("sky = something_else" if change == "cell" else cells[-1])
    run, answers = attempt("new")
    assert answers == ["new" if change else "old"]
    assert run.finish().record["resumed_pieces"] == (0 if change else 1)
    assert [path.name for path in (tmp_path / "out" / ".skysift").iterdir()] == ["lock"]


def holder(code, *arguments, **options):
    """Start a process that runs ``code``, and then waits to be killed."""
    command = [sys.executable, "-c", f"import sys; {code}; print(flush=True); input()", *arguments]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options)
    process.stdout.readline()
    return process


def test_a_folder_takes_one_run_at_a_time_and_is_free_after_a_kill(tmp_path):
    given = {"output_dir": tmp_path, "map_path": __file__}
    code = "from skysift.workspace import *; w = Workspace(Path(sys.argv[1])); w.claim()"
    with holder(code, tmp_path) as other:
        with pytest.raises(InputError, match="Another run is writing"):
            start_run(Example, given)
        other.kill()
    assert start_run(Example, given).finish().products == []


def test_scratch_files_of_killed_processes_are_deleted_and_others_stay(tmp_path, monkeypatch):
    code = "from skysift.scratch import ScratchFile; kept = ScratchFile(int(sys.argv[1]))"
    options = {"env": os.environ | {"TMPDIR": str(tmp_path)}}
    with holder(code, "1", **options) as alive:
        with holder(code, "2", **options) as killed:
            killed.kill()
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        own = ScratchFile(3)
        assert {path.stat().st_size for path in tmp_path.glob("*/*.scratch")} == {1, 3}
        assert own.path.is_relative_to(tmp_path)
        alive.kill()


def test_a_run_that_dies_among_its_products_looks_unfinished_and_can_be_redone(
    tmp_path, monkeypatch
):
    def attempt():
        run = start_run(Example, {"output_dir": tmp_path, "map_path": __file__})
        run.save({name: QTable({"a": [1]}) for name in ("a.ecsv", "b.ecsv")})
        return run.finish()

    def replace(source, target):
        if target.name == "run.json":
            raise OSError(28, "No space left on device")
        source.rename(target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace)
        with pytest.raises(OSError, match="No space"):
            attempt()
    with pytest.raises(InputError, match="not a finished run"):
        open_run(tmp_path)
    assert attempt().products == ["a.ecsv", "b.ecsv"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [["data_prep"], ["segmentation"], ["hi_source_finding"], ["hi_source_finding", "method=sofia"]],
    ids=" ".join,
)
def test_a_killed_run_goes_on_to_the_products_of_an_unbroken_one(words, tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    command = [sys.executable, "-m", "skysift", "run", *words]
    subprocess.run([*command, f"output_dir={whole}"], check=True)
    process = psutil.Popen([*command, f"output_dir={broken}"])
    while len(list(broken.glob(".skysift/pieces-*/*/[0-9]*.npz"))) < 3 and process.poll() is None:
        time.sleep(0.02)
    for member in [process, *process.children(recursive=True)]:
        member.kill()
    process.wait()
    subprocess.run([*command, f"output_dir={broken}"], check=True)
    run = open_run(broken)
    assert run.record["resumed_pieces"] >= 3
    assert (
        filecmp.cmpfiles(whole, broken, run.products, shallow=False)[0] == open_run(whole).products
    )
