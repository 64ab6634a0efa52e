import hashlib
import json
from typing import Annotated

import numpy as np
import pytest
from astropy.table import QTable

from skysift import InputError, open_run, start_run
from skysift.parameters import InputPath, Listed, Parameters


class Example(Parameters):
    notebook = "example"
    map_path: InputPath | None = None
    beam: str | None = None
    rate: float = 1.0
    folds: Annotated[list[int], Listed] = []  # noqa: RUF012
    augment: bool = True


def test_text_from_papermill_is_coerced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = {"output_dir": 2024, "rate": "1e-3", "folds": "[1,2]", "augment": "false"}
    checked = Example.check(given | {"map_path": "None"})
    assert (checked.rate, checked.folds, checked.augment) == (0.001, [1, 2], False)
    assert (checked.output_dir, checked.map_path) == (tmp_path / "2024", None)


def test_a_misspelt_injected_parameter_stops_the_notebook(tmp_path):
    namespace = {"output_dir": tmp_path, "raet": 2, "In": ["", "# Parameters\nraet = 2\n", "start"]}
    with pytest.raises(InputError, match="'raet' is not a parameter; did you mean 'rate'"):
        start_run(Example, namespace)


def test_a_wrong_value_is_named():
    with pytest.raises(InputError, match=r"^rate='fast': .*number"):
        Example.check({"output_dir": "out", "rate": "fast"})


def finished(folder, products, **parameters):
    run = start_run(Example, {"output_dir": folder, **parameters})
    with run.timed("save"):
        run.save(products)
    return run.finish(seed=3)


def test_a_run_opens_with_its_products_and_their_origin(tmp_path, map_of):
    sky = map_of(np.arange(1.0, 13).reshape(3, 4))
    products = {"mask.fits": sky, "rows.ecsv": QTable({"a": [1, 2]})}
    finished(tmp_path / "out", products, map_path=sky.sources[0], beam="5 arcsec")
    run = open_run(tmp_path / "out")
    np.testing.assert_array_equal(run.mask.data, sky.data)
    assert list(run["rows"]["a"]) == [1, 2]
    assert run.open_input().beam.major.to_value("arcsec") == pytest.approx(5)
    digest = hashlib.sha256(sky.sources[0].read_bytes()).hexdigest()
    assert run.record["input_checksums"] == {str(sky.sources[0]): f"sha256:{digest}"}
    assert (run.record["seed"], set(run.record["timings"])) == (3, {"save", "total"})
    with pytest.raises(AttributeError, match=r"it has mask\.fits, rows\.ecsv"):
        _ = run.labels


def test_a_rerun_replaces_the_run_only_when_it_finishes(tmp_path):
    table = QTable({"a": [1]})
    finished(tmp_path, {"first.ecsv": table, "both.ecsv": table})
    (tmp_path / "notes.txt").write_text("mine")
    again = start_run(Example, {"output_dir": tmp_path})
    again.save({"both.ecsv": QTable({"a": [2]})})
    assert open_run(tmp_path).both["a"][0] == 1
    assert again.finish().both["a"][0] == 2
    assert {path.name for path in tmp_path.rglob("*")} == {
        *("both.ecsv", "notes.txt", "run.json", ".skysift", "lock")
    }


def test_a_run_never_replaces_a_file_that_no_run_made(tmp_path):
    (tmp_path / "rows.ecsv").write_text("mine")
    with pytest.raises(InputError, match="not from a skysift run"):
        finished(tmp_path, {"rows.ecsv": QTable({"a": [1]})})
    assert (tmp_path / "rows.ecsv").read_text() == "mine"


def test_a_run_never_replaces_its_input_or_another_notebooks_run(tmp_path, map_of):
    sky = map_of(np.arange(1.0, 13).reshape(3, 4))
    path, before = sky.sources[0], sky.sources[0].read_bytes()
    with pytest.raises(InputError, match="is an input"):
        finished(tmp_path, {path.name: sky.derived(np.ones((3, 4)), "ones")}, map_path=path)
    assert path.read_bytes() == before
    record = finished(tmp_path, {}).record | {"notebook": "other"}
    (tmp_path / "run.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match="holds a run of other"):
        finished(tmp_path, {})


@pytest.mark.parametrize(
    ("change", "words"),
    [({"format_version": 2}, "upgrade skysift"), ({"products": ["../x"]}, "outside the folder")],
)
def test_records_that_cannot_be_trusted_are_refused(change, words, tmp_path):
    record = finished(tmp_path, {}).record | change
    (tmp_path / "run.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match=words):
        open_run(tmp_path)
