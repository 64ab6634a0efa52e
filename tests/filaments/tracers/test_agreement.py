import numpy as np
import pytest

from skysift import InputError, filaments
from skysift.filaments import tracers

SHAPE = (110, 140)
SHARED = ((20, 10), (30, 70))


@pytest.fixture
def tracer(map_of, ridges, given_mask):
    def make(*ends, blank=np.s_[:0]):
        values = 1 + ridges(SHAPE, *ends) + np.random.default_rng(0).normal(0, 0.01, SHAPE)
        values[blank] = np.nan
        sky = map_of(values)
        return sky, filaments.catalog(sky, given_mask(sky, values > 1.5))

    return make


def by_row(found, name):
    return np.asarray(found.table[name][np.argsort(found.table["y"])])


def test_parallel_spines_match_and_crossing_ones_do_not(tracer, tmp_path):
    co = tracer(SHARED, ((70, 10), (70, 70)), ((90, 110), (100, 135)), blank=np.s_[:5, :5])
    dust = tracer(((21, 10), (31, 70)), ((45, 40), (105, 40)), blank=np.s_[:, 100:])
    agreement = tracers.compare(*co, *dust)
    assert list(by_row(agreement.co, "dust_id")) == [by_row(agreement.dust, "id")[0], 0, 0]
    assert list(by_row(agreement.dust, "co_id")) == [by_row(agreement.co, "id")[0], 0]
    np.testing.assert_allclose(by_row(agreement.co, "dust_share"), [1, 0, np.nan], atol=0.03)
    values = dict(agreement.table.iterrows("measure", "value"))
    assert values["share of CO filaments with one of dust"] == 0.5
    assert values["share of dust spine length along CO"] == pytest.approx(0.5, abs=0.03)
    assert values["share of the CO map that the dust map covers"] == pytest.approx(10975 / 15375)
    a, b = (found.ids.data[:, :100] > 0 for _, found in (co, dust))
    assert values["Dice of the masks"] == pytest.approx(2 * (a & b).sum() / (a.sum() + b.sum()))
    assert [agreement.overlap.data[at] for at in [(25, 40), (70, 20), (95, 40)]] == [3, 1, 2]
    agreement.write(tmp_path)
    assert (tmp_path / "comparison.ecsv").read_text().count("share of") == 5


def test_unrelated_filaments_agree_as_chance_does(map_of, given_mask):
    pair = []
    for seed in (1, 2):
        sky = map_of(np.ones((400, 500)))
        lines = filaments.scatter_filaments(sky, contrast=1, width=3, count=60, seed=seed)
        sky = filaments.inject(sky, lines)
        pair += [sky, filaments.catalog(sky, given_mask(sky, sky.data > 1.5))]
    for _, value, chance in tracers.compare(*pair).table[3:5].iterrows():
        assert 0 < chance < 0.15
        assert value == pytest.approx(chance, abs=0.025)


def test_an_empty_catalogue_agrees_with_nothing(tracer):
    agreement = tracers.compare(*tracer(), *tracer(SHARED))
    assert len(agreement.co.table["dust_id"]) == 0
    assert list(agreement.dust.table["co_share"]) == [0]


def test_maps_with_nothing_in_common_are_refused(tracer):
    with pytest.raises(InputError, match="no pixel with a value in common"):
        tracers.compare(*tracer(blank=np.s_[:50]), *tracer(blank=np.s_[50:]))
