import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from skysift import InputError, SkyMap, arrays, filaments
from skysift.filaments import scoring
from skysift.filaments.models import DEFAULT_FOLDER
from skysift.filaments.remake import remake

both_models = pytest.mark.parametrize("model", ["default", "hessian"])


def mask_of(values, **options):
    return filaments.segment(SkyMap(values), **options).mask.data > 0


def test_bright_simulated_filaments_are_found(simulated, segmented):
    ids, mask = simulated.ids.data, segmented.mask.data
    bright = [k for k, item in enumerate(simulated.filaments, 1) if item.contrast.min() > 0.25]
    assert len(bright) >= 5
    assert mask[np.isin(ids, bright)].mean() > 0.9
    assert mask.mean() < 0.25


def test_blanks_stay_blank_and_small_pieces_are_dropped(simulated, segmented):
    blank = np.isnan(simulated.sky.data)
    np.testing.assert_array_equal(np.isnan(segmented.probability.data), blank)
    pieces, _ = ndimage.label(segmented.probability.data >= 0.5, np.ones((3, 3)))
    sizes = np.bincount(pieces.ravel())
    assert sizes.min() < 16
    np.testing.assert_array_equal(segmented.mask.data, (pieces > 0) & (sizes[pieces] >= 16))


@both_models
def test_mask_ignores_tiles_scale_and_offset(model, simulated, dice):
    values = simulated.sky.data
    expected = mask_of(values, model=model)
    assert dice(mask_of(values, model=model, tile_size=100), expected) >= 0.999
    for changed in (values * np.float32(1e-28), values - 2e22, values.astype(float) + 1e28):
        assert dice(mask_of(changed, model=model), expected) >= 0.999


def test_results_in_scratch_files_are_the_same(simulated, segmented, monkeypatch):
    monkeypatch.setattr(arrays, "IN_MEMORY_BYTES", 0)
    seg = filaments.segment(simulated.sky)
    assert isinstance(seg.mask.data, arrays.ScratchArray)
    np.testing.assert_array_equal(seg.mask.data, segmented.mask.data)


def test_absorption_finds_the_same_lanes_in_the_negative(simulated, segmented):
    dark = mask_of(-simulated.sky.data, polarity="absorption")
    np.testing.assert_array_equal(dark, segmented.mask.data)


@both_models
def test_failed_fits_do_no_damage(model, simulated, dice):
    values = simulated.sky.data.copy()
    expected = mask_of(values, model=model)
    values[50, 60] *= 1000
    values[150:152, 200:202] *= 1000
    assert dice(mask_of(values, model=model), expected) > 0.99


@both_models
def test_flat_and_sloping_maps_have_no_filaments(model):
    y, x = np.mgrid[:90, :120]
    hole = np.where(np.hypot(y - 40, x - 60) < 20, np.nan, 0)
    noise = np.random.default_rng(0).normal(0, 0.3, y.shape)
    assert not mask_of(np.full(y.shape, 3e21, np.float32), model=model).any()
    assert not mask_of(7.0 + hole, model=model).any()
    assert not mask_of(100 + 0.5 * x + 0.2 * y + hole + noise, model=model).any()


@pytest.mark.parametrize("sources", [0, 60])
@pytest.mark.parametrize("sigma", [1.33, 2.0])
def test_noise_and_point_sources_are_not_filaments(sigma, sources):
    rng = np.random.default_rng(5)
    white = rng.normal(size=(300, 340))
    white[*rng.integers(0, 300, (2, sources))] += rng.uniform(3, 50, sources) * 1.8 * sigma
    assert mask_of(ndimage.gaussian_filter(white, sigma)).mean() < 0.01


@pytest.mark.parametrize("sampling", [1.0, 12.0])
def test_any_sampling_is_answered_on_the_inputs_grid(sampling, lines, map_of):
    shape, ends = np.array([40, 60]) * sampling, np.array([[10, 12], [30, 48]]) * sampling
    values = lines(tuple(shape.astype(int)), ends, width=1.3 * sampling, beam=sampling)
    step = 0.01 / sampling
    sky = map_of(values, CDELT1=-step, CDELT2=step)
    seg = filaments.segment(sky)
    assert seg.mask.shape == sky.shape
    assert "resampled" in repr(seg)
    (row,) = filaments.measure(sky, seg)
    assert row["length"].value == pytest.approx(np.hypot(20, 36) * 36, rel=0.1)
    assert row["width"].value == pytest.approx(1.3 * 36, rel=0.15)


def test_oversampling_is_seen_without_a_beam(simulated, segmented, dice):
    values = simulated.sky.data
    filled = ndimage.gaussian_filter(np.nan_to_num(values, nan=5e21), 0.5)
    fine = ndimage.zoom(filled, 3, grid_mode=True, mode="mirror")
    seg = filaments.segment(SkyMap(fine))
    assert "resampled by 0.3" in repr(seg) or "resampled by 0.29" in repr(seg)
    assert dice(seg.mask.data[1::3, 1::3], mask_of(filled)) > 0.75
    assert "as it is" in repr(filaments.segment(SkyMap(values)))


def test_the_seam_is_like_any_other_place(simulated, map_of, dice):
    values = simulated.sky.data[:100, :320]
    cards = {
        "CDELT1": -360 / 320,
        "CDELT2": 360 / 320,
        "CRPIX1": 160.5,
        "CRPIX2": 50.5,
        "BMAJ": None,
    }
    here, turned = (filaments.segment(map_of(v, **cards)) for v in (values, np.roll(values, 96, 1)))
    assert dice(np.roll(here.mask.data, 96, 1), turned.mask.data) >= 0.999


@pytest.mark.skipif(not torch.cuda.is_available(), reason="this machine has no CUDA device")
def test_gpu_and_cpu_agree(simulated, segmented, dice):
    assert segmented.device == "cuda"
    assert dice(segmented.mask.data, mask_of(simulated.sky.data, device="cpu")) >= 0.99


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model": "defualt"}, "did you mean 'default'"),
        ({"device": "cuda:99"}, "not on this machine"),
        ({"device": "tpu", "model": "hessian"}, "not on this machine"),
        ({"polarity": "dark"}, "'absorption'"),
        ({"threshold": 50}, "between 0 and 1"),
    ],
)
def test_wrong_options_are_named(options, words, simulated):
    with pytest.raises(InputError, match=words):
        filaments.segment(simulated.sky, **options)


def test_a_beam_written_in_arcsec_is_refused(simulated, map_of):
    with pytest.raises(InputError, match="give beam="):
        filaments.segment(map_of(simulated.sky.data, BMAJ=36.0, BMIN=36.0))


def test_remaking_gives_a_model_like_the_shipped_one(tmp_path, simulated):
    remake(tmp_path, steps=2)
    shipped, made = (json.loads((f / "model.json").read_text()) for f in (DEFAULT_FOLDER, tmp_path))
    assert made | {"training": None} == shipped | {"training": None}
    assert sum(path.stat().st_size for path in DEFAULT_FOLDER.iterdir()) < 5e6
    assert filaments.segment(simulated.sky, model=tmp_path).mask.shape == simulated.sky.shape


def test_a_card_that_does_not_fit_its_weights_is_refused(tmp_path, simulated):
    shutil.copytree(DEFAULT_FOLDER, tmp_path, dirs_exist_ok=True)
    card = json.loads((tmp_path / "model.json").read_text())
    card["network"]["widths"][0] = 10**6
    (tmp_path / "model.json").write_text(json.dumps(card))
    with pytest.raises(InputError, match="is not a filament model"):
        filaments.segment(simulated.sky, model=tmp_path)


def test_injection_adds_the_stated_contrast_and_spares_the_input(simulated):
    flat = replace(simulated.sky, data=np.full((200, 260), 4.0))
    added = filaments.scatter_filaments(flat, contrast=0.5, width=5, count=3)
    values = filaments.inject(flat, added).data
    assert (len(added), flat.data.max()) == (3, 4)
    assert values.max() == pytest.approx(6, rel=0.01)
    assert scoring.recovered(values > 5.8, added).all()
