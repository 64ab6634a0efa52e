"""Notebooks 01 to 05 in order under plain papermill, each fed by the earlier ones."""

import subprocess
import sys

import numpy as np
import pytest
import yaml

from skysift import open_run
from skysift.filaments import labelling, learning
from skysift.notebook_files import bundled


def papermill(name, folder, **parameters):
    given = yaml.safe_dump({"output_dir": name, **parameters})
    command = [sys.executable, "-m", "papermill", bundled()[name], f"{name}.ipynb", "-y", given]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, f"{name}: {done.stderr[-3000:]}"
    return open_run(folder / name)


@pytest.mark.parametrize("preset", ["smoke", pytest.param("default", marks=pytest.mark.slow)])
def test_the_papers_notebooks_run_in_order(preset, tmp_path):
    prep = papermill("data_prep", tmp_path, preset=preset)
    data = labelling.read_training_data(prep.folder)

    training = papermill("training", tmp_path, preset=preset, data_dir="data_prep")
    model = learning.read_trained(training.folder)
    np.testing.assert_array_equal(model.test_folds(data.sky).data, data.folds.data)

    found = papermill("segmentation", tmp_path, map_path="data_prep/mosaic.fits", model="training")
    np.testing.assert_array_equal(np.isnan(found.probability.data), np.isnan(data.sky.data))

    models = ["training", "unet"]
    compared = papermill(
        "model_comparison", tmp_path, preset=preset, data_dir="data_prep", models=models
    )
    check_comparison(compared, data, model)
    if preset == "default":
        assert all(compared.mean_scores["dsc"][:3] > 0.8)

    co = papermill("cohrs_generalization", tmp_path, preset=preset, model="training")
    assert co.parameters["model"] == str(training.folder)
    assert co.mask.shape == co.dust_mask.shape == co.co.shape


def check_comparison(run, data, model):
    scores, latent = run.scores, "PE-UNet-Latent"
    names = ["UNet", "UNet, no augmentation", latent]
    names += [f"{latent}, scrambled positions", f"{latent}, mirrored positions"]
    names += ["Hessian", "Threshold"]
    assert list(scores["model"]) == [name for name in names for _ in range(data.k)]
    assert run.record["models"][latent] == str(model.folder)
    assert run.record["difference"] == [latent, "UNet"]
    assert (scores["auc"][scores["model"] == "Threshold"] > 0.6).all()
    labelled = (np.asarray(data.classes.data) == labelling.FILAMENT).sum()
    assert scores["filament_pixels"].sum() == len(names) * labelled
    assert len(run.p_values) == 21
    assert list(run.augmentation["paper_dsc"]) == [0.9270, 0.9680]
    assert list(run.false_positions["model"]) == names[2:5]
    assert set(run.completeness["model"]) == set(run.catalogue_comparison["model"]) == set(names)
    assert set(run.position_regression["encoder"]) == {"fresh", "frozen"}
    assert len(run.mssim_test) == 6
    profile = run.difference_profile
    net = (profile["pixels"] * (profile["first"] - profile["second"])).sum()
    assert np.asarray(run.difference.data).sum() == pytest.approx(net, abs=1e-3)


@pytest.mark.slow
def test_the_comparison_alone_trains_all_six_architectures(tmp_path):
    means = papermill("model_comparison", tmp_path).mean_scores
    ours = means[np.isfinite(means["paper_mssim"])]
    assert len(ours) == 6
    assert (ours["auc"] > 0.8).all()
