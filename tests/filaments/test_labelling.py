import subprocess
import sys

import numpy as np
import pytest
from astropy import units as u
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st

import skysift
from skysift import InputError, SkyMap
from skysift.filaments import labelling
from skysift.filaments.labelling import BACKGROUND, FILAMENT, UNKNOWN
from skysift.notebook_files import Notebook, bundled


@pytest.fixture
def field(map_of):
    """Two tiles that share 20 columns, whose values are the row plus 100, and one filament each."""
    rows = np.broadcast_to(np.arange(100.0, 150.0)[:, None], (50, 70))
    tiles = [map_of(rows), map_of(rows, CRPIX1=-49.0)]
    sky = skysift.mosaic(tiles)
    mask = np.zeros(sky.shape, np.uint8)
    mask[40:45, 10:50] = mask[2, 80:90] = 1
    return sky, tiles, sky.derived(mask, "mask")


@pytest.fixture
def circle(map_of):
    return map_of(np.ones((20, 364)), CDELT1=-1.0, CDELT2=1.0, CRVAL1=180.0, CRPIX1=180.5)


def test_masks_for_each_filament_equal_one_for_each_tile(map_of):
    sky, whole = map_of(np.ones((40, 90))), np.zeros((40, 90))
    whole[5:8, 10:30], whole[20:33, 60:62], whole[0] = 7, 1, np.nan
    small = [
        map_of(np.ones((3, 20), "i2"), CRPIX1=-9.0, CRPIX2=-4.0),
        map_of(np.ones((13, 2), "u1"), CRPIX1=-59.0, CRPIX2=-19.0),
        map_of(np.ones((4, 4), "u1"), CRVAL1=80.0),
    ]
    joined = labelling.join_masks(sky, [mask.sources[0] for mask in small])
    np.testing.assert_array_equal(joined.data, whole > 0)
    assert joined.facts["left out"] == "1 masks that lie off the map"
    for one in (map_of(whole).sources[0], whole):
        np.testing.assert_array_equal(labelling.join_masks(sky, one).data, whole > 0)


def test_a_mask_half_a_pixel_off_keeps_its_area(map_of):
    mask = map_of(np.ones((5, 40), "u1"), CRPIX1=-9.5, CRPIX2=-4.5)
    assert labelling.join_masks(map_of(np.ones((30, 90))), mask).data.sum() == 200


def test_a_mask_across_the_seam_arrives_on_both_sides(circle, map_of):
    mask = map_of(np.ones((2, 10), "u1"), CDELT1=-1.0, CDELT2=1.0, CRVAL1=0.0, CRPIX1=4.5)
    joined = labelling.join_masks(circle, mask)
    assert np.flatnonzero(joined.data[0, :360]).tolist() == [*range(6), *range(356, 360)]


@pytest.mark.parametrize(
    ("values", "cards", "message"),
    [
        (np.full((9, 9), 3e21), {}, "is not a mask: it holds 3e.21"),
        (np.full((9, 9), 0.4), {}, "is not a mask"),
        (np.ones((9, 9)), {"CTYPE1": None, "CTYPE2": None}, "no sky coordinates, and its shape"),
        (np.ones((9, 9)), {"CRVAL1": 210.0}, "No mask lies on the map"),
    ],
)
def test_a_mask_that_cannot_be_used_is_named(map_of, values, cards, message):
    with pytest.raises(InputError, match=message):
        labelling.join_masks(map_of(np.ones((20, 30))), map_of(values, **cards))


def test_zones_meet_mid_overlap_and_leave_out_every_edge(field):
    sky, tiles, _ = field
    ids = labelling.find_zones(sky, tiles, edge=3).ids.data
    across = np.repeat([0, 1, 0, 1, 2, 0, 2, 0], [3, 47, 3, 7, 7, 3, 47, 3])
    np.testing.assert_array_equal(ids[3:-3], np.broadcast_to(across, (44, 120)))
    assert not ids[:3].any()
    ids = labelling.find_zones(sky, tiles, edge=0, exclude_overlaps=True).ids.data
    np.testing.assert_array_equal(ids[0], np.repeat([1, 0, 2], [50, 20, 50]))


def test_blank_areas_have_edges_and_small_holes_have_none():
    values = np.ones((60, 80))
    values[10:16, 10:16] = values[40:42, 50:52] = np.nan
    ids = labelling.find_zones(SkyMap(values), edge=2).ids.data
    assert (ids[2:-2, 2:-2] == 0).sum() == 10 * 10 + 4


@pytest.mark.parametrize("box", [[358, 3, 1.5, 4.5], [-2, 3, 4.5, 1.5], [3, -2, 1.5, 4.5]])
def test_a_box_across_longitude_zero_is_excluded_and_the_seam_is_no_edge(circle, box):
    ids = labelling.find_zones(circle, edge=1, exclude_boxes=[box]).ids.data
    y, x = np.nonzero(ids[1:-1, :360] == 0)
    assert (set(y + 1), set(x)) == ({2, 3, 4}, {0, 1, 357, 358, 359})


def test_a_band_of_all_longitudes_can_be_excluded(circle):
    ids = labelling.find_zones(circle, edge=0, exclude_boxes=[[0, 360, 9.5, 90]]).ids.data
    assert ids[:10].all()
    assert not ids[10:].any()


def test_classes_follow_each_zones_threshold(field):
    sky, tiles, mask = field
    zones = labelling.find_zones(sky, tiles, edge=0, exclude_masks=np.eye(50, 120))
    table = labelling.background_thresholds(sky, mask, zones, given=[105, 110])
    classes = labelling.make_classes(sky, mask, zones, table).data
    expected = np.full(sky.shape, UNKNOWN)
    expected[:5, :60] = expected[:10, 60:] = BACKGROUND
    expected[mask.data > 0] = FILAMENT
    expected[np.eye(50, 120) > 0] = UNKNOWN
    np.testing.assert_array_equal(classes, expected)
    assert classes.dtype == np.uint8
    assert table["filaments_below"].tolist() == [0, 1]


def test_proposals_balance_the_classes_and_stay_below_the_filaments(field):
    sky, tiles, mask = field
    table = labelling.background_thresholds(sky, mask, labelling.find_zones(sky, tiles, edge=0))
    assert table["threshold"].to_value(u.cm**-2).tolist() == [104, 100]
    mask.data[2, 60:] = mask.data[30:, 60:] = 1
    table = labelling.background_thresholds(sky, mask, labelling.find_zones(sky, tiles, edge=0))
    assert table["threshold"][1] == 102 / u.cm**2


@pytest.mark.parametrize(
    "text",
    ["name,threshold\nmap-1.fits,120\n", "\ufeffName;Threshold\nmap-0.fits;\nmap-1.fits;120\n"],
)
def test_a_table_gives_some_thresholds_and_the_rest_are_proposed(field, tmp_path, text):
    sky, tiles, mask = field
    (path := tmp_path / "levels.csv").write_text(text)
    zones = labelling.find_zones(sky, tiles, edge=0)
    table = labelling.background_thresholds(sky, mask, zones, given=path)
    assert table["threshold"].value.tolist() == [104, 120]
    assert table["origin"].tolist() == ["proposed", "given"]
    table.write(path := tmp_path / "again.ecsv")
    again = labelling.background_thresholds(sky, mask, zones, given=path)
    assert again["threshold"].value.tolist() == [104, 120]


def test_thresholds_that_cannot_be_meant_are_refused(field, tmp_path):
    sky, tiles, mask = field
    zones = labelling.find_zones(sky, tiles)
    (path := tmp_path / "levels.csv").write_text("name,threshold\nmap-1.fit,120\n")
    for levels, message in [([1, 2, 3], "3 thresholds .* 2 tiles"), (path, "did you mean 'map-1")]:
        with pytest.raises(InputError, match=message):
            labelling.background_thresholds(sky, mask, zones, given=levels)
    table = labelling.background_thresholds(sky, mask, zones, given=2)
    with pytest.raises(InputError, match="No pixel is labelled background"):
        labelling.make_classes(sky, mask, zones, table)


def test_the_proposal_is_near_the_authors_background(shared_data):
    path = str(shared_data / "maps" / "higal_sample_{}.fits").format
    sky = skysift.read_map(path("image"))
    known, theirs = (labelling.join_masks(sky, path(n)) for n in ("filaments", "background"))
    zones = labelling.find_zones(sky, edge=0)
    table = labelling.background_thresholds(sky, known, zones)
    ours, theirs = (
        labelling.make_classes(sky, known, zones, background).data == BACKGROUND
        for background in (table, theirs)
    )
    # Their mask is not one cut of this map, so the pixels cannot all agree.
    low, high = np.percentile(np.asarray(sky.data)[theirs], [25, 95])
    assert low < table["threshold"][0] < high
    assert ours.sum() == pytest.approx(theirs.sum(), rel=0.5)
    assert table["filaments_below"][0] <= 0.0051


@given(st.integers(130, 500), st.integers(330, 700), st.integers(2, 5), st.integers(0, 99))
def test_folds_take_whole_areas_in_turn_down_each_column(height, width, k, seed):
    classes = SkyMap(np.random.default_rng(seed).integers(3, size=(height, width), dtype="u1"))
    folds = labelling.balanced_folds(classes, k=k, seed=seed)
    table = folds.data[::64, ::64].astype(int)
    np.testing.assert_array_equal(folds.data, table.repeat(64, 0).repeat(64, 1)[:height, :width])
    np.testing.assert_array_equal(table[1:], table[:-1] % k + 1)
    balance = labelling.fold_balance(classes, folds)
    counted = [(classes.data[folds.data == n + 1] == FILAMENT).sum() for n in range(k)]
    assert balance["filament"].tolist() == counted
    assert min(counted) > 0


def test_balanced_folds_are_even_where_bands_are_not():
    rng = np.random.default_rng(0)
    labelled = rng.random((384, 3200)) < np.linspace(0.02, 0.4, 3200)
    classes = SkyMap(labelled * rng.integers(1, 3, labelled.shape, dtype="u1"))
    splits = labelling.both_splits(classes, needed="balanced", k=5)
    np.testing.assert_array_equal(splits["bands"].data[7], np.repeat([1, 2, 3, 4, 5], 640))
    assert labelling.fold_balance(classes, splits["balanced"]).meta["spread"] < 0.007
    assert labelling.fold_balance(classes, splits["bands"]).meta["spread"] > 0.25
    again, other = (labelling.balanced_folds(classes, seed=seed).data for seed in (0, 1))
    np.testing.assert_array_equal(again, splits["balanced"].data)
    assert (again != other).any()


def test_a_place_that_the_map_repeats_is_in_one_fold(circle):
    classes = circle.derived(np.indices(circle.shape, "u1")[0] % 3, "classes")
    folds = labelling.balanced_folds(classes, k=3)
    np.testing.assert_array_equal(folds.data[:, 360:], folds.data[:, :4])
    assert labelling.fold_balance(classes, folds)["filament"].sum() == 6 * 360


def test_too_few_labelled_areas_are_refused():
    classes = np.full((128, 192), BACKGROUND, np.uint8)
    classes[5, 5] = FILAMENT
    with pytest.raises(InputError, match="cannot all have filament labels: 1 of the 6 areas"):
        labelling.balanced_folds(classes, k=2)
    with pytest.raises(InputError, match="6 areas of 64 pixels, too few for 7"):
        labelling.balanced_folds(classes, k=7)


def test_training_data_comes_back_from_its_folder(tmp_path):
    data = labelling.simulate_training_data((128, 200), k=3)
    with pytest.raises(InputError, match=r"has no mosaic\.fits"):
        labelling.read_training_data(tmp_path)
    for name, product in data.products().items():
        product.write(tmp_path / name)
    again = labelling.read_training_data(tmp_path)
    assert again.k == 3
    for name in ("sky", "classes", "folds"):
        np.testing.assert_array_equal(getattr(again, name).data, getattr(data, name).data)
    assert not data.classes.data[np.isnan(data.sky.data)].any()


def test_the_simulated_masks_lie_on_the_mosaics_filaments():
    survey = labelling.simulate_survey((100, 300), count=3, seed=1)
    sky = skysift.mosaic(survey.tiles)
    known = labelling.join_masks(sky, survey.masks).data > 0
    normalized = skysift.filaments.normalize(sky).data
    assert np.nanmean(normalized[known]) > np.nanmean(normalized[~known]) + 0.2


def test_parameters_are_read_as_a_shell_gives_them(field, tmp_path):
    given = {"tile_paths": str(tmp_path), "thresholds": "[1e21, 2e21]", "preset": "paper"}
    p = Notebook("01").check(given | {"exclude_boxes_deg": "[359, 1, -1, 1]"})
    assert [path.name for path in p.tile_paths] == ["map-0.fits", "map-1.fits"]
    assert (p.thresholds, p.exclude_boxes_deg) == ([1e21, 2e21], [[359, 1, -1, 1]])
    assert (p.labels, p.exclude_overlaps) == ("hessian", True)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"mask_paths": "."}, "mask_paths needs a map"),
        ({"tile_paths": "none*.fits"}, "tile_paths: No file matches"),
        ({"tile_paths": ".", "labels": "catalogue"}, "needs mask_paths"),
        ({"tile_paths": ".", "thresholds": [1, 2, 3]}, "3 values for 2 tiles"),
        ({"thresholds": 1, "tile_paths": ".", "background_paths": "."}, "not both"),
        ({"mosaic_path": "map-0.fits", "exclude_overlaps": "true"}, "give tile_paths too"),
        ({"exclude_boxes_deg": [[1, 2, 3]]}, "is not a box"),
        ({"exclude_boxes_deg": 5}, "is not a box"),
    ],
)
def test_parameters_that_clash_stop_the_notebook(field, tmp_path, monkeypatch, given, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        Notebook("01").check(given)


@pytest.mark.slow
def test_the_notebook_labels_an_existing_map_without_coordinates(tmp_path):
    values = skysift.filaments.simulate((200, 300)).sky.data
    fits.writeto(tmp_path / "map.fits.gz", np.nan_to_num(values, nan=-1))
    given = ["-p", "mosaic_path", "map.fits.gz", "-p", "k", "2", "-p", "output_dir", "out"]
    command = [sys.executable, "-m", "papermill", bundled()["data_prep"], "done.ipynb", *given]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    data = labelling.read_training_data(tmp_path / "out")
    np.testing.assert_array_equal(data.sky.data, values)
    assert (data.k, set(np.unique(data.classes.data))) == (2, {0, 1, 2})
