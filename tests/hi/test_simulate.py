import numpy as np
import pytest

from skysift import InputError, hi


def test_the_seed_fixes_the_cube():
    first, again, other = (hi.simulate_cube((16, 20, 24), galaxies=1, seed=s) for s in (3, 3, 4))
    np.testing.assert_array_equal(first.cube.data, again.cube.data)
    assert not np.array_equal(first.cube.data, other.cube.data)


def test_a_disc_holds_its_flux():
    made = hi.simulate_cube((96, 64, 64), galaxies=1, noise_mjy=0)
    flux = made.cube.data.sum() / made.cube.beam_pixels * made.cube.spectral.step.value
    assert flux == pytest.approx(made.galaxies["flux_jyhz"][0].value, 1e-3)


def test_noise_has_the_beam_as_its_autocorrelation():
    noise = hi.simulate_cube((64, 60, 80), galaxies=0, noise_mjy=1e3, edge_noise=1).cube.data
    assert noise.std() == pytest.approx(1, abs=0.02)
    assert (noise[:, 2:] * noise[:, :-2]).mean() == pytest.approx(0.5 ** (24 / 25) ** 2, abs=0.02)
    assert (noise[..., 1:] * noise[..., :-1]).mean() == pytest.approx(0.5**0.64, abs=0.02)


def test_a_tiny_shape_is_refused():
    with pytest.raises(InputError, match="each 16 or more"):
        hi.simulate_cube((4, 20, 20))
