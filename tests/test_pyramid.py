import os
import warnings

import numpy as np
import pytest
from astropy import units as u
from astropy.io import fits
from astropy.table import QTable
from hypothesis import given
from hypothesis import strategies as st

import skysift
from skysift import cache, pyramid
from skysift.pyramid import Difference, Pyramid, reduce_blocks


@pytest.fixture(autouse=True)
def kept(tmp_path, monkeypatch):
    """A cache of the test's own, in which small maps are kept and built in several bands."""
    monkeypatch.setenv("SKYSIFT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(pyramid, "CACHE_FROM_PIXELS", 1)
    monkeypatch.setattr(pyramid, "_BAND_PIXELS", 300)
    monkeypatch.setattr("skysift.ecsv.LARGE_BYTES", 1)
    return lambda: sorted((tmp_path / "cache").glob("*"))


def by_hand(values, level, statistic):
    side, reduce = 2**level, getattr(np, f"nan{statistic}")
    rows, columns = (range(0, size, side) for size in values.shape)
    with warnings.catch_warnings(action="ignore"):
        return np.array(
            [[reduce(values[y : y + side, x : x + side]) for x in columns] for y in rows]
        )


def holey(shape, seed=0, blank=0.3):
    random = np.random.default_rng(seed)
    return np.where(random.random(shape) < blank, np.nan, random.normal(size=shape)).astype("f4")


def whole(levels, level, statistic="max"):
    return levels.read(level, tuple(slice(0, n) for n in levels.shape(level)), statistic)


@given(
    st.tuples(st.integers(1, 30), st.integers(1, 30)),
    st.integers(0, 4),
    st.sampled_from(["max", "min", "mean"]),
    st.sampled_from([0, 0.3, 0.95]),
)
def test_blocks_ignore_blanks_and_may_be_incomplete(shape, level, statistic, blank):
    values = holey(shape, blank=blank)
    expected = by_hand(values, level, statistic)
    np.testing.assert_allclose(reduce_blocks(values, level, statistic), expected, atol=1e-6)


def test_the_mean_of_a_byte_mask_does_not_overflow():
    assert reduce_blocks(np.ones((32, 32), np.uint8), 5, "mean") == [[1]]


@pytest.mark.parametrize("statistic", ["max", "min"])
@pytest.mark.parametrize("stored", [True, False])
def test_every_level_holds_the_extremes_of_its_squares(map_of, statistic, stored):
    values = holey((45, 83))
    values[:16, :32] = np.nan
    levels = Pyramid(map_of(values), stored=stored)
    for level in range(levels.top + 1):
        np.testing.assert_array_equal(
            whole(levels, level, statistic), by_hand(values, level, statistic)
        )
    assert levels.shape(levels.top) == (1, 1)


def test_a_second_session_and_a_coarse_frame_read_none_of_the_map(map_of, kept, monkeypatch):
    sky = map_of(holey((40, 70)))
    first = whole(Pyramid(sky), 3)
    monkeypatch.setattr(skysift.SkyMap, "block", lambda *_: pytest.fail("the map was read"))
    np.testing.assert_array_equal(whole(Pyramid(skysift.read_map(sky.sources[0])), 3), first)
    assert len(kept()) == 1


def test_a_changed_file_is_cached_again_even_with_its_old_size_and_time(map_of, kept):
    sky = map_of(np.full((40, 70), 2, "f4"))
    path, status = sky.sources[0], sky.sources[0].stat()
    assert whole(Pyramid(sky), 3).max() == 2
    with fits.open(path, mode="update") as file:
        file[0].data[5, 5] = 9
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert whole(Pyramid(skysift.read_map(path)), 3).max() == 9
    assert len(kept()) == 1


def test_a_map_opened_before_its_file_changed_is_refused(map_of):
    sky = map_of(holey((40, 70)))
    fits.writeto(sky.sources[0], holey((80, 70)), overwrite=True)
    with pytest.raises(skysift.InputError, match="has changed"):
        Pyramid(sky).build()


def test_other_values_from_the_same_file_have_their_own_levels(map_of):
    values = holey((40, 70))
    values[3, 3] = 50
    sky, other = map_of(values), map_of(values + 1)
    assert whole(Pyramid(sky), 3).max() == 50
    assert whole(Pyramid(skysift.read_map(sky.sources[0], blank=50)), 3).max() < 50
    assert whole(Pyramid(sky.derived(values * 2, "twice")), 3).max() == 100
    for pair, expected in (((sky, other), -1), ((other, sky), 1)):
        difference = sky.derived(Difference(*(item.data for item in pair)), "difference")
        np.testing.assert_allclose(whole(Pyramid(difference), 3), expected, atol=1e-5)


def test_nothing_is_written_beside_the_map(map_of, tmp_path, kept):
    sky = map_of(holey((40, 70)))
    Pyramid(sky).build()
    assert {path.name for path in tmp_path.iterdir()} == {sky.sources[0].name, "cache"}
    assert kept()


def test_a_cache_that_cannot_be_written_is_done_without(map_of, monkeypatch):
    sky = map_of(values := holey((40, 70)))
    monkeypatch.setenv("SKYSIFT_CACHE", str(sky.sources[0] / "not-a-folder"))
    np.testing.assert_array_equal(whole(Pyramid(sky), 3), by_hand(values, 3, "max"))


def test_a_truncated_cache_file_is_made_again(map_of, kept):
    sky = map_of(values := holey((40, 70)))
    Pyramid(sky).build()
    os.truncate(kept()[0], 40)
    np.testing.assert_array_equal(whole(Pyramid(sky), 3), by_hand(values, 3, "max"))


def test_the_least_recently_used_go_first_and_stay_readable(map_of, kept, monkeypatch):
    old = Pyramid(map_of(values := holey((40, 70))))
    old.build()
    (first,) = kept()
    os.utime(first, (0, 0))
    monkeypatch.setattr(cache, "CACHE_BYTES", 1.5 * first.stat().st_size)
    Pyramid(map_of(values + 1)).build()
    assert len(kept()) == 1 and not first.exists()
    np.testing.assert_array_equal(whole(old, 3), by_hand(values, 3, "max"))


def test_a_cached_table_keeps_its_values_units_and_meta(tmp_path, kept):
    table = QTable({"id": [1, 2], "length": [0.1, np.nan] * u.arcsec, "flag": [True, False]})
    table["name"], table.meta["frame"] = ["a b", "c"], "galactic"
    table.write(path := tmp_path / "t.ecsv")
    for _ in range(2):
        read = cache.read_table(path)
        assert read.meta == {"frame": "galactic"} and len(kept()) == 1
        assert all(read[name].tolist() == table[name].tolist() for name in ("id", "flag", "name"))
        np.testing.assert_array_equal(read["length"].to_value(u.arcsec), [0.1, np.nan])
    table[:1].write(path, overwrite=True)
    assert len(cache.read_table(path)) == 1
