import os
import re

import numpy as np
import pytest
import torch
from astropy.io import fits

from skysift import InputError, open_run, run_batch
from skysift.batches import running
from skysift.batches.plan import plan_jobs, read_batch, split_batch
from skysift.cli import main

GRID = """\
# Two maps by two thresholds
model: hessian
jobs:
  - map_path: maps/a.fits
  - map_path: other/a.fits  # the same name
grid:
  threshold: [0.5, 0.8]
"""


def jobs_of(content, folder):
    (folder / "batch.yaml").write_bytes(content)
    return plan_jobs(*split_batch(read_batch(folder / "batch.yaml")), folder)


def test_a_grid_multiplies_the_jobs_and_each_has_its_own_folder(tmp_path):
    jobs = jobs_of(GRID.encode(), tmp_path)
    assert [[job.parameters[name] for name in ("map_path", "threshold")] for job in jobs] == [
        [path, cut] for path in ("maps/a.fits", "other/a.fits") for cut in ("0.5", "0.8")
    ]
    assert {job.parameters["model"] for job in jobs} == {"hessian"}
    assert len({job.folder for job in jobs}) == 4
    assert jobs[0].folder.name.startswith("map_path-a_threshold-0.5")


@pytest.mark.parametrize(
    "content",
    [
        GRID.replace("\n", "\r\n").encode("utf-8-sig"),
        GRID.replace("\n", "\r\n").encode("utf-16"),
        GRID.replace(": ", ":\t").replace("  #", "\t#").replace(", ", ",\t").encode(),
        GRID.replace("hessian", "hessian\t").rstrip().encode(),
    ],
)
def test_a_batch_reads_the_same_however_it_was_saved(content, tmp_path):
    assert jobs_of(content, tmp_path) == jobs_of(GRID.encode(), tmp_path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "a list of jobs"),
        (b"seed: [1, 2]", "'grid:'"),
        (b"grid:\n\tseed: [1]", "line 2: .*not tabs"),
        (b"grid: {seed: [1], seed: [2]}", "seed is given twice"),
        (b"grid: {seed: 1}", "name: \\[value"),
        (b"grid: {seed: []}", "has 0 jobs"),
        (b"grid: {%s}" % b", ".join(b"p%d: [1, 2]" % k for k in range(40)), "1,099,511,627,776"),
        (b"[{seed: 1}, {seed: 1}]", "listed twice"),
        (b"[{sed: 1}]", "did you mean 'seed'"),
        (b"[{map_path: \xe9.fits}]", "UTF-8"),
    ],
)
def test_a_wrong_batch_is_refused_before_any_work(content, cause, tmp_path):
    (tmp_path / "batch.yaml").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        run_batch("segmentation", tmp_path / "batch.yaml", {"output_dir": tmp_path / "out"})
    assert not (tmp_path / "out").exists()


def test_each_gpu_gets_a_job(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    slots = running._slots(9, None)
    assert [slots.get()["CUDA_VISIBLE_DEVICES"] for _ in range(slots.qsize())] == ["3", "5"]


def test_a_users_own_index_is_kept(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(InputError, match="not from a skysift run"):
        run_batch("segmentation", [{"seed": 1}], {"output_dir": tmp_path})


def test_a_batch_goes_on_past_failures_and_skips_what_is_finished(
    tmp_path, monkeypatch, capsys, sky_header
):
    monkeypatch.chdir(tmp_path)
    values = np.random.default_rng(0).normal(9, 1, (60, 70))
    fits.writeto("good.fits", values, sky_header())
    (tmp_path / "jobs.yaml").write_text("grid: {map_path: ['<b>.fits', good.fits]}")
    command = ["run", "segmentation", "jobs.yaml", "model=hessian", "output_dir=out"]
    assert main(command) == 1
    assert capsys.readouterr().err.endswith("1 failed, 1 done\n")
    page = (tmp_path / "out" / "index.html").read_text()
    (link,) = re.findall('<a href="(.*?)"', page)
    assert (tmp_path / "out" / link).exists()
    assert "&lt;b&gt;.fits does not exist" in page
    assert open_run("out/map_path-good").parameters["model"] == "hessian"

    def crash(*_):
        raise RuntimeError("ran again")

    monkeypatch.setattr(running, "run_notebook", crash)
    os.utime("good.fits")
    main(command)
    assert capsys.readouterr().err.endswith("1 failed, 1 skipped\n")
    main([*command, "threshold=0.6"])
    assert "RuntimeError: ran again" in capsys.readouterr().err
    fits.writeto("good.fits", values + 1, sky_header(), overwrite=True)
    main(command)
    assert "RuntimeError: ran again" in capsys.readouterr().err
