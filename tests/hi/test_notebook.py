import astropy.units as u
import numpy as np
import pytest
from astropy.table import Table

import skysift
from skysift import InputError, hi
from skysift.headless import run_notebook
from skysift.hi import plots
from skysift.notebook_files import Notebook

NAME = "hi_source_finding"


def test_the_default_run_finds_the_simulated_discs(tmp_path):
    parameters = {"output_dir": tmp_path, "gallery_size": 1, "inject_galaxies": 20}
    assert run_notebook(NAME, parameters).is_file()
    run, truth = skysift.open_run(tmp_path), hi.simulate_cube().galaxies
    assert len(run.sources) == len(truth) == np.max(run.labels.data)
    masses = np.sort(run.sources["hi_mass"].value)
    np.testing.assert_allclose(masses, np.sort(truth["mass_msun"]), rtol=0.25)
    assert run.mom0.shape == run.mom1.shape == run.mom2.shape == run.open_input().shape[1:]
    assert run.record["parameters"]["method"] == "default"
    assert run.sources["rel"].min() > 0.9
    table = Table.read(tmp_path / "completeness.ecsv")
    assert table["galaxies"].sum() == 20
    bright = table[table["snr_from"] >= 10]
    assert bright["found"].sum() == bright["galaxies"].sum() > 0


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mto", "vnet"])
def test_the_other_methods_run_with_their_settings(simulated, tmp_path, method):
    path = simulated.cube.write(tmp_path / "field.fits")
    parameters = {"cube_path": path, "method": method, "finder_settings": "min_channels=5"}
    run_notebook(NAME, parameters | {"output_dir": tmp_path / "out", "sofia_files": True})
    found = hi.find(simulated.cube, method=method, settings={"min_channels": 5})
    run = skysift.open_run(tmp_path / "out")
    np.testing.assert_array_equal(run.labels.data, found.labels.data)
    assert "sofia/field_cat.xml" in run


def test_a_parameter_file_gives_what_find_gives(simulated, tmp_path):
    path, par = simulated.cube.write(tmp_path / "field.fits"), tmp_path / "mine.par"
    lines = [f"input.data = {path}", "input.region = 2, 80, 3, 70, 1, 90"]
    par.write_text("\n".join([*lines, "output.writeRawMask = true", "scfind.threshold = 9"]))
    parameters = {"sofia_par": par, "sofia_changes": "scfind.threshold=6", "sofia_files": True}
    parameters |= {"output_dir": tmp_path / "out", "distance_mpc": 20, "gallery_size": 0}
    run_notebook(NAME, parameters)
    run = skysift.open_run(tmp_path / "out")
    settings = hi.read_sofia_settings(par).replace({"scfind.threshold": 6})
    found = hi.find(simulated.cube, method="sofia", settings=settings)
    np.testing.assert_array_equal(run.labels.data, found.labels.data)
    assert (run.sources["distance"] == 20 * u.Mpc).all()
    assert str(path) in run.record["input_checksums"]
    for name in ("cat.xml", "mask-raw.fits", "cubelets/field_1_pv.fits"):
        assert f"sofia/field_{name}" in run


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"method": "sophia"}, "'sofia'"),
        ({"method": "mto", "sofia_changes": "scfind.threshold=4"}, "is for method='sofia'"),
        ({"method": "sofia", "finder_settings": "min_channels=4"}, "use sofia_changes"),
        ({"finder_settings": "min_relability=0.9"}, "did you mean 'min_reliability'"),
        ({"sofia_changes": "scfind.treshold=4"}, "did you mean scfind.threshold"),
        ({"sofia_changes": "scfind.threshold"}, "write each as key=value"),
        ({"sofia_changes": "input.data=absent.fits"}, "absent.fits does not exist"),
        ({"distance_mpc": 3, "distance_path": __file__}, "not both"),
        ({"cosmology": "Plank"}, "Planck18"),
        ({"beam": "30 arcsec"}, "beam describes a file; give cube_path"),
    ],
)
def test_wrong_parameters_stop_the_run_before_it_starts(parameters, message):
    with pytest.raises(InputError, match=message):
        Notebook(NAME).check(parameters)


def test_a_changed_setting_may_hold_commas():
    changes = "[scfind.kernelsXY=0, 3, reliability.parameters = peak, sum]"
    settings = Notebook(NAME).check({"sofia_changes": changes}).settings()
    assert settings["scfind.kernelsXY"] == (0, 3)
    assert settings["reliability.parameters"] == ("peak", "sum")


@pytest.mark.parametrize("case", ["full header", "no header", "one voxel", "all blank"])
def test_figures_draw_for_any_source(simulated, case):
    cube, labels = simulated.cube, simulated.labels.data
    if case == "no header":
        cube = skysift.Cube(cube.data)
    elif case == "one voxel":
        labels = np.zeros_like(labels)
        labels[0, 0, 0] = 1
    elif case == "all blank":
        cube = cube.with_data(np.where(labels > 0, np.nan, cube.data))
    catalog = hi.measure(cube, labels, prefix="$\\x$")
    figures = [
        plots.plot_cube(cube),
        plots.plot_moments(hi.moment_maps(cube, labels), catalog),
        plots.plot_source(hi.source_products(cube, labels, catalog[0])),
    ]
    for figure in figures:
        figure.draw_without_rendering()
    assert [len(figure.axes) for figure in figures] == [2, 2, 4]
    assert catalog["name"][0] in figures[2].get_suptitle()
    assert len(plots.main_columns(catalog, count=2)) == min(len(catalog), 2)
