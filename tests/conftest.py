from pathlib import Path

import pytest
from astropy.io import fits
from hypothesis import settings

import skysift

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real survey data that is kept beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real survey data (../shared/data) is not on this machine")
    return folder


@pytest.fixture(scope="session")
def local_cluster():
    """Start a cluster of so many worker processes on loopback."""
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 100}
    return lambda workers: LocalCluster(n_workers=workers, threads_per_worker=1, **options)


@pytest.fixture(scope="session")
def sky_header():
    """Make the header of a Galactic map with 11.5 arcsec pixels; a card of None is left out."""

    def make(**cards):
        usual = {"CTYPE1": "GLON-CAR", "CTYPE2": "GLAT-CAR", "CRVAL1": 30.0, "CRVAL2": 0.0}
        usual |= {"CRPIX1": 1.0, "CRPIX2": 1.0, "CDELT1": -11.5 / 3600, "CDELT2": 11.5 / 3600}
        usual |= {"BUNIT": "cm-2", "BMAJ": 0.01, "BMIN": 0.01, "BPA": 0.0}
        return fits.Header({k: v for k, v in (usual | cards).items() if v is not None})

    return make


@pytest.fixture
def map_of(tmp_path, sky_header):
    """Save pixels under `sky_header` with these cards, and read them as a user would."""

    def make(values, **cards):
        path = tmp_path / f"map-{len(list(tmp_path.glob('map-*')))}.fits"
        fits.writeto(path, values, sky_header(**cards))
        return skysift.read_map(path)

    return make
