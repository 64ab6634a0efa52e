import os
import sys

import papermill
import pytest

from skysift.cli import main
from skysift.notebook_files import Notebook, bundled
from skysift.parameters import assigned


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["segmentaton"], "did you mean 'segmentation'"),
        (["segmentation", "mappath=a.fits"], "did you mean 'map_path'"),
        (["segmentation", "a.fits"], "is not name=value"),
        (["segmentation", "map_path=absent.fits"], "absent.fits does not exist"),
        (["segmentation", "model=hesian"], "did you mean 'hessian'"),
        (["segmentation", "device=cuda:99"], "is not on this machine"),
        (["segmentation", "polarity=dark"], "'emission' or 'absorption'"),
        (["segmentation", "seed=1", "seed=2"], "given twice"),
    ],
)
def test_mistakes_get_one_line_before_any_work(words, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["run", *words]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not list(tmp_path.iterdir())


def test_help_lists_a_notebooks_parameters(capsys):
    assert main(["run", "03", "--help"]) == 0
    assert 'model = "default"' in capsys.readouterr().out


@pytest.mark.parametrize("name", bundled())
def test_each_notebooks_defaults_pass_its_own_checks(name):
    assert Notebook(name).check({}).notebook == name


def test_lab_keeps_edited_notebooks(tmp_path, monkeypatch, capsys):
    started = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "execv", lambda _, command: started.append(command))
    edited = tmp_path / "03_segmentation.ipynb"
    edited.write_text("mine")
    assert main(["lab", str(tmp_path), "--port=9999"]) == 0
    assert edited.read_text() == "mine"
    assert "Keeping your 03_segmentation.ipynb" in capsys.readouterr().out
    assert {p.name for p in tmp_path.iterdir()} == {p.name for p in bundled().values()}
    assert started == [[sys.executable, "-m", "jupyterlab", "--port=9999"]]


@pytest.mark.parametrize("name", bundled())
def test_papermill_can_read_every_parameter(name):
    found = papermill.inspect_notebook(str(bundled()[name]))
    assert set(found) == set(assigned(Notebook(name).parameters_cell))
