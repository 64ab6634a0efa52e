"""The viewers through their Python interface."""

import shutil
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.wcs import WCS
from PIL import Image

import skysift
from skysift import InputError, SkyMap, hi
from skysift.cubes import Cube
from skysift.filaments import Segmentation
from skysift.vetting import Decisions
from skysift_widgets import optical, table, vet, view_cube, view_plane


def titles(viewer):
    return [panel.title for panel in viewer.canvas.panels]


def selected(viewer):
    which, row = viewer.listing.source(viewer.listing.row)
    return which, row["id"]


def caption(picture):
    return picture.source.data["caption"][0]


@pytest.fixture(scope="module")
def plane(map_runs):
    return view_plane([run.folder for run in map_runs])


def test_two_runs_give_five_panels_of_true_values(plane, map_runs):
    first, second = map_runs
    assert titles(plane) == ["Column density", "Normalised", "Probability", "Mask", "Difference"]
    x, y = (round(first.filaments[axis][0].value) for axis in "xy")
    maps = (first.open_input(), first.normalized, first.probability, first.mask)
    expected = [sky.data[y, x] for sky in maps]
    expected.append(expected[2] - second.probability.data[y, x])
    place = first.mask.pixel_to_world(x, y)
    assert list(plane.read(place.icrs).values()) == expected
    plane.first.value, plane.second.value = 1, 0
    assert plane.read(place)["Difference"] == -expected[-1] != 0
    plane.first.value, plane.second.value = 0, 1


def test_clicking_a_filament_selects_its_row_and_draws_its_profile(plane, map_runs):
    row = max(map_runs[0].filaments, key=lambda row: row["length"])
    plane.tap(-row["lon"].value, row["lat"].value)
    assert selected(plane) == (0, row["id"])
    expected = skysift.filaments.radial_profile(
        map_runs[0].open_input(), map_runs[0].spines, row["id"]
    )
    np.testing.assert_array_equal(plane.profile.source.data["y"], expected["median"].value)


def test_go_to_a_row_or_a_position(plane, map_runs):
    row = map_runs[0].filaments[2]
    plane.go_to(row)
    assert plane.canvas.view.centre == pytest.approx((-row["lon"].value, row["lat"].value))
    plane.go_to((30.1, 0.05), width=6 * u.arcmin)
    assert plane.canvas.view[:2] == pytest.approx((-30.15, -30.05))
    for target, message in (("200 0", "not on any of the maps"), (9999, "no source with id")):
        with pytest.raises(InputError, match=message):
            plane.go_to(target)


def test_spines_are_drawn_where_the_table_has_them(plane, map_runs):
    plane.whole.click()
    plane.spines.value = True
    window, codes = plane.canvas.window, plane.canvas.frames[3].codes
    plane.spines.value = False
    x, y = (
        centres[at]
        for centres, at in zip(window.centres(), np.nonzero(codes == 254)[::-1], strict=True)
    )
    spines = map_runs[0].spines
    gaps = (
        np.hypot(x[:, None] + spines["lon"].value, y[:, None] - spines["lat"].value) * 3600 / 11.5
    )
    assert gaps.min(axis=0).max() < 1 and gaps.min(axis=1).max() < 4
    assert not (plane.canvas.frames[3].codes == 254).any()


def test_a_cut_out_across_the_seam_has_the_maps_pixels_and_positions(ring, tmp_path):
    viewer = view_plane(ring[0])
    viewer.go_to("0 0", width=12)
    with fits.open(viewer.save(tmp_path / "cut.fits")) as (cut,):
        assert abs(np.subtract(cut.shape, (120, 481))).max() <= 2
        for value, place in ring[1].items():
            y, x = np.argwhere(cut.data == value)[0]
            found = WCS(cut.header).pixel_to_world(x, y)
            assert found.separation(SkyCoord(*place, unit="deg", frame="galactic")).deg < 0.0125
    with pytest.raises(InputError, match="exists"):
        viewer.save(tmp_path / "cut.fits")
    with pytest.raises(InputError, match="is an input"):
        viewer.save(ring[0], overwrite=True)


def test_figures_are_saved(plane, tmp_path):
    assert plane.save(tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
    with Image.open(plane.save(tmp_path / "a.png")) as image:
        assert 2500 < image.width < 3100 and np.asarray(image.convert("L")).std() > 40
    with pytest.raises(InputError, match="must end in"):
        plane.save(tmp_path / "a.txt")


def test_segmentations_on_different_grids_are_subtracted(map_runs):
    sky = map_runs[0].mask
    coarse = sky.wcs[::2, ::2]
    maps = (SkyMap(np.full(sky.shape, 0.9), sky.wcs), SkyMap(np.full((80, 130), 0.2), coarse))
    viewer = view_plane([Segmentation(item, item) for item in maps])
    assert viewer.read((30, 0))["Difference"] == pytest.approx(0.7)
    assert set(np.unique(viewer.canvas.frames[-1].codes)) - {0} == {151}


def test_a_run_whose_input_has_gone_still_opens(map_runs, tmp_path):
    folder = shutil.copytree(map_runs[0].folder, tmp_path / "sent")
    (folder / "simulated.fits").unlink()
    viewer = view_plane(folder)
    assert titles(viewer) == ["Normalised", "Probability", "Mask"]
    assert "input is not shown" in viewer.status


def test_vetting_follows_the_sorted_and_filtered_table_across_pages(
    map_runs, tmp_path, monkeypatch
):
    monkeypatch.setattr(table, "PAGE", 2)
    catalog = map_runs[0].filaments
    listing = vet(map_runs[0], decisions=tmp_path / "d.ecsv").listing
    listing.answer("sort", name="length", ascending=False)
    listing.state.value = "undecided"
    longest = catalog["id"][np.argsort(-catalog["length"])].tolist()
    listing.step(1)
    for key in "arnnu":
        listing.answer("key", key=key)
    saved = Decisions(tmp_path / "d.ecsv").history()
    assert saved["id"].tolist() == [longest[k] for k in (0, 1, 4)]
    assert saved["decision"].tolist() == ["accept", "reject", "unsure"]
    source = listing.table.source
    assert source.data["id"][source.selected.indices].tolist() == [longest[5]]


def test_a_note_is_not_lost_by_moving_on(map_runs, tmp_path):
    viewer = vet(map_runs[0], decisions=tmp_path / "d.ecsv")
    viewer.go_to(1)
    viewer.listing.note.value = "typed"
    viewer.go_to(2)
    assert viewer.listing.note.value == ""
    assert viewer.listing.decisions.apply(map_runs[0].filaments)["note"][:2].tolist() == [
        "typed",
        "",
    ]


def test_a_decision_that_cannot_be_saved_says_so_and_stays_on_its_row(map_runs, tmp_path):
    (tmp_path / "file").touch()
    viewer = vet(map_runs[0], decisions=tmp_path / "file" / "d.ecsv")
    viewer.go_to(1)
    viewer.listing.answer("key", key="a")
    assert "was not saved" in viewer.status and selected(viewer) == (0, 1)


def test_wrong_inputs_are_named(map_runs, cube_run, galaxies, tmp_path):
    for call, message in [
        (lambda: view_plane(), "needs a map"),
        (lambda: view_plane(tmp_path), "not a finished run"),
        (lambda: view_plane(tmp_path / "a.fits"), "does not exist"),
        (lambda: view_plane(galaxies.cube), "use view_cube"),
        (lambda: view_plane(cube_run), "use view_cube"),
        (lambda: view_cube(map_runs[0]), "use view_plane"),
        (lambda: view_cube(galaxies.cube, np.zeros((3, 4, 5))), "same .* grid"),
        (lambda: view_cube(cube_run, optical=SkyMap(np.zeros((3, 3)))), "sky coordinates"),
        (lambda: vet(map_runs[0].mask), "nothing to vet"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


@pytest.fixture(scope="module")
def compared(galaxies):
    """The truth, beside a finder that searched a region, numbers its own way and misses one."""
    region = (slice(2, None), slice(3, None), slice(5, None))
    labels = galaxies.labels.cutout(region)
    other = labels.with_data(np.choose(np.asarray(labels.data), [0, 7, 0, 4]))
    return view_cube(galaxies.cube, {"truth": galaxies.labels, "other": other})


def test_channel_readout_and_spectrum_are_the_cubes(compared, galaxies):
    cube = galaxies.cube
    z, y, x = np.argwhere(np.asarray(galaxies.labels.data) == 1)[200]
    compared.channel.value = z
    place = cube.celestial.pixel_to_world(x, y)
    values = compared.read(place)
    assert (values["Value"], values["truth id"], values["other id"]) == (cube.data[z, y, x], 1, 7)
    compared.hover(-place.ra.deg, place.dec.deg)
    np.testing.assert_array_equal(compared.spectrum.source.data["y"], cube.data[:, y, x])
    assert all((frame.codes == 255).any() for frame in compared.canvas.frames[:2])


def test_finders_are_shown_side_by_side_by_shared_voxels(compared, galaxies):
    compared.go_to(1)
    truth, other = compared.gallery.rows
    assert (caption(truth.optical), caption(other.optical)) == ("truth 1", "other 7")
    row = compared.finders[0].table[0]
    source = hi.source_products(galaxies.cube, galaxies.labels, row)
    np.testing.assert_array_equal(truth.spectrum.source.data["y"], source.spectrum["f_sum"].value)
    for item in (truth, other):
        contours = item.optical.lines.data
        outer = max(zip(contours["xs"], contours["ys"], strict=True), key=lambda path: len(path[0]))
        centre = -outer[0].mean(), outer[1].mean()
        assert centre == pytest.approx((row["ra"].value, row["dec"].value), abs=15 / 3600)
    compared.go_to(2)
    assert caption(other.optical) == "other: not found"


def test_a_cube_without_coordinates_or_sources(galaxies):
    bare = Cube(np.asarray(galaxies.cube.data))
    viewer = view_cube(bare, np.asarray(galaxies.labels.data))
    row = viewer.finders[0].table[1]
    viewer.tap(row["x_peak"], row["y_peak"])
    assert selected(viewer) == (0, row["id"])
    assert viewer.gallery.rows[0].moments[1].source.data["image"][0].any()
    assert view_cube(galaxies.cube, np.zeros(bare.shape, int)).listing.count.value.startswith(
        "0 of"
    )
    assert titles(view_cube(bare)) == ["Channel"]


def optical_image(centre):
    wcs = WCS(naxis=2)
    wcs.wcs.ctype, wcs.wcs.crval = ["RA---TAN", "DEC--TAN"], centre
    wcs.wcs.crpix, wcs.wcs.cdelt = [150.5, 150.5], [-1 / 1800, 1 / 1800]
    y, x = np.indices((300, 300)) - 149.5
    return fits.HDUList([fits.PrimaryHDU(np.exp(-np.hypot(x, y) / 9), wcs.to_header())])


def is_centred(picture):
    codes = picture.source.data["image"][0]
    return np.allclose(np.argwhere(codes == 255).mean(axis=0) / codes.shape, 0.5, atol=0.1)


def test_contours_lie_on_a_local_optical_image(cube_run, tmp_path):
    row = cube_run.sources[0]
    optical_image([row["ra"].value, row["dec"].value]).writeto(tmp_path / "r.fits")
    viewer = view_cube(cube_run, optical=tmp_path / "r.fits")
    viewer.go_to(1)
    assert is_centred(viewer.gallery.rows[0].optical)


def test_pan_starrs_is_asked_only_on_request_and_may_fail(cube_run):
    def answer(*, ra, dec, **_):
        return optical_image([ra.deg, dec.deg])

    optical._fetch.cache_clear()
    with mock.patch("astroquery.hips2fits.hips2fits.query", autospec=True) as query:
        query.side_effect = answer
        view_cube(cube_run).go_to(1)
        query.assert_not_called()
        viewer = view_cube(cube_run, optical="panstarrs")
        picture = viewer.gallery.rows[0].optical
        assert "PanSTARRS" in query.call_args.kwargs["hips"] and is_centred(picture)
        query.side_effect = ConnectionError
        viewer.go_to(selected(viewer)[1] % 3 + 1)
    assert "could not be fetched" in viewer.status and picture.lines.data["xs"]


def test_the_plausibility_filter_hides_a_source_that_fills_the_band(galaxies, tmp_path):
    cube = galaxies.cube
    wide = replace(cube, spectral=replace(cube.spectral, step=1.5 * cube.spectral.step))
    labels = np.array(galaxies.labels.data)
    labels[:, :2, :2] = 4
    listing = vet(wide, labels, decisions=tmp_path / "d.ecsv").listing
    listing.plausible.value = True
    assert listing.table.source.data["id"].tolist() == [1, 2, 3]


def test_real_maps_on_three_grids_agree_with_astropy(shared_data):
    paths = [
        next(shared_data.glob(f"maps/gc_{n}.fit*")) for n in ("bolocam_gps", "msx_e", "2mass_k")
    ]
    viewer = view_plane(paths)
    place = SkyCoord(359.947, -0.043, unit="deg", frame="galactic")
    maps = [skysift.read_map(path) for path in paths]
    expected = [sky.data[sky.wcs.world_to_array_index(place)] for sky in maps]
    assert list(viewer.read(place).values()) == expected
    assert all(len(np.unique(frame.codes)) > 100 for frame in viewer.canvas.frames)
