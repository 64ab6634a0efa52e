"""Decisions, notes and details belong to the source that the user meant."""

import shutil
from unittest import mock

import numpy as np
import pytest
from astropy import units as u
from astropy.table import MaskedColumn, Table

import skysift
from skysift import InputError, cache, filaments
from skysift.exploring import searched
from skysift_widgets import vet, view_plane


def test_a_row_of_the_second_run_is_found_there(map_runs):
    viewer = view_plane(map_runs)
    for which in (1, 0):
        viewer.go_to(map_runs[which].filaments[1])
        assert viewer.listing.table.locate(viewer.listing.row) == (which, 1)
    with pytest.raises(InputError, match="not in"):
        view_plane(map_runs[0]).go_to(map_runs[1].filaments[1])


def test_a_note_stays_with_its_source_when_the_next_cannot_be_drawn(map_runs, tmp_path):
    viewer = vet(map_runs[0], decisions=tmp_path / "d.ecsv")
    viewer.go_to(1)
    viewer.listing.note.value = "of the first"
    with mock.patch.object(viewer, "look_at", side_effect=InputError("The map has changed.")):
        for key in "ar":
            viewer.listing.answer("key", key=key)
    assert viewer.listing.decisions.history()["note"].tolist() == ["of the first", ""]


def test_spines_of_a_later_run_are_not_shown_for_the_old_table(map_runs, tmp_path):
    folder = shutil.copytree(map_runs[0].folder, tmp_path / "run")
    viewer = view_plane(folder)
    shutil.copy(map_runs[1].folder / "spines.ecsv", folder)
    with pytest.raises(InputError, match="has changed"):
        viewer.go_to(1)


def test_results_from_one_file_share_a_decisions_file(map_runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    map_runs[0].open_input().write("field.fits")
    sky = skysift.read_map("field.fits")
    seg = filaments.segment(sky, model="hessian")
    found = filaments.catalog(sky, seg)
    for items in ([sky, found], [seg, found], [found], [found.table, sky]):
        assert vet(items).listing.decisions.path.name == "field.decisions.ecsv"


def test_runs_on_two_extensions_of_a_file_searched_different_maps():
    first, second = (
        mock.Mock(record={}, parameters={"map_path": "a.fits", "hdu": hdu}) for hdu in (1, 2)
    )
    assert searched(first) != searched(second)


def test_places_and_widths_of_the_wrong_kind_are_named(map_runs):
    viewer = view_plane(map_runs[0])
    for target in (None, 3.0, ("a", "b"), (1 * u.m, 2 * u.m)):
        with pytest.raises(InputError, match="not a position"):
            viewer.go_to(target)
    for width in ("wide", 3 * u.pix):
        with pytest.raises(InputError, match="width="):
            viewer.go_to(1, width=width)


def test_blanks_in_a_cached_table_stay_blank(tmp_path, monkeypatch):
    monkeypatch.setattr("skysift.ecsv.LARGE_BYTES", 0)
    table = Table({"id": [1, 2], "note": ["seam", ""]})
    table["mass"] = MaskedColumn([1.0, 2.0], mask=[False, True], unit="solMass")
    table["count"] = MaskedColumn([1, 2], mask=[False, True])
    table.write(tmp_path / "t.ecsv")
    read = cache.read_table(tmp_path / "t.ecsv")
    assert read["note"].tolist() == ["seam", ""] and read["mass"].unit == u.solMass
    np.testing.assert_array_equal([read["mass"].value, read["count"]], [[1, np.nan]] * 2)
