from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.table import QTable
from hypothesis import example, given
from hypothesis import strategies as st

from skysift import InputError, hi
from skysift.vetting import Decisions, plausible


def filaments(lon, lat=0.0, length=400.0, frame="galactic"):
    """Filaments that a decision follows for a quarter of their length: 100 arcsec by default."""
    lon, lat, length = np.broadcast_arrays(np.atleast_1d(lon).astype(float), lat, length)
    columns = {"id": np.arange(len(lon)) + 1, "lon": lon * u.deg, "lat": lat * u.deg}
    columns |= {"x": 0 * lon * u.pix, "y": 0 * lon * u.pix, "length": length * u.arcsec}
    return QTable(columns, meta={"frame": frame})


@pytest.fixture
def decisions(tmp_path):
    return Decisions(tmp_path / "decisions.ecsv")


@pytest.fixture(scope="module")
def simulated():
    return hi.simulate_cube((200, 60, 70), galaxies=2)


def decided(decisions, catalog):
    return decisions.apply(catalog)["decision"].tolist()


def test_decisions_follow_positions_and_not_ids(decisions):
    first = filaments([10, 20, 359.999])
    for row, decision in enumerate(["accept", "reject", "unsure"]):
        decisions.record(first, row, decision, f"note {row}")
    again = Decisions(decisions.path).apply(filaments([0.001, 20.05, 10.01, 50]))
    assert again["decision"].tolist() == ["unsure", "undecided", "accept", "undecided"]
    assert again["note"].tolist() == ["note 2", "", "note 0", ""]


def test_a_catalogue_in_another_frame_matches(decisions):
    decisions.record(filaments(30, 1), 0, "accept")
    place = SkyCoord(30, 1, unit="deg", frame="galactic").icrs
    assert decided(decisions, filaments(place.ra.deg, place.dec.deg, frame="icrs")) == ["accept"]


def test_a_decision_serves_only_the_nearest_row(decisions):
    close = filaments([10, 10.005])
    decisions.record(close, 1, "reject")
    assert decided(decisions, close) == ["undecided", "reject"]
    decisions.record(close, 0, "accept")
    assert decided(decisions, close) == ["accept", "reject"]


def test_a_long_filaments_decision_does_not_pass_to_a_short_neighbour(decisions):
    decisions.record(filaments(10, length=4000), 0, "accept")
    assert decided(decisions, filaments(10.05, length=100)) == ["undecided"]


def test_every_change_is_kept_and_the_last_holds(decisions):
    decisions.path.touch()
    catalog = filaments([10, 20])
    decisions.record(catalog, 0, "accept", "bright")
    decisions.record(catalog, 0, "reject")
    decisions.record(catalog, 0, note="a seam")
    assert [tuple(line) for line in decisions.history()["object", "decision", "note"]] == [
        (1, "accept", "bright"),
        (1, "reject", "bright"),
        (1, "reject", "a seam"),
    ]
    decisions.record(catalog, 0, "undecided")
    assert decided(decisions, catalog) == ["undecided"] * 2


@given(st.text(max_size=30))
@example('# "quoted", <b>é</b> \\ $x$')
@example("two\nlines\u2028")
@example("007")
def test_any_note_comes_back_as_one_line_of_text(tmp_path_factory, note):
    decisions = Decisions(tmp_path_factory.mktemp("notes") / "d.ecsv")
    decisions.record(filaments(10), 0, "accept", note)
    words = "".join(c if c.isprintable() else " " for c in note).split()
    assert decisions.apply(filaments(10))["note"].tolist() == [" ".join(words)]


def test_viewers_that_share_a_file_lose_nothing(decisions):
    catalog = filaments(np.arange(8))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda k: Decisions(decisions.path).record(catalog, k, "accept"), range(8)))
    assert decided(decisions, catalog) == ["accept"] * 8


def test_maps_without_coordinates_match_by_pixel(decisions):
    def table(x):
        columns = {"id": [1, 2], "lon": [np.nan] * 2, "lat": [np.nan] * 2, "x": x, "y": [5.0, 5.0]}
        return QTable(columns | {"length": [20, 20] * u.pix}, meta={"frame": None})

    decisions.record(table([10.0, 50.0]), 1, "accept")
    assert decided(decisions, table([52.0, 44.0])) == ["accept", "undecided"]
    assert decided(decisions, filaments(10)) == ["undecided"]


def test_galaxies_match_in_velocity_too_and_give_a_training_set(decisions, simulated):
    catalog = hi.measure(simulated.cube, simulated.labels)
    decisions.record(catalog, 0, "accept")
    decisions.record(catalog, 1, "reject")
    part = (slice(2, None), slice(3, None), slice(4, None))
    again = hi.measure(simulated.cube.cutout(part), simulated.labels.cutout(part))[::-1]
    rows, accepted = decisions.training_set(again)
    assert (rows["id"].tolist(), accepted.tolist()) == ([2, 1], [False, True])
    again["v_opt"][0] += 1000 * u.km / u.s
    assert decided(decisions, again) == ["undecided", "accept"]
    assert decided(decisions, catalog[:0]) == []


def test_a_file_saved_by_an_editor_on_windows_is_read(decisions):
    decisions.record(filaments(10), 0, "accept", "é")
    decisions.path.write_bytes(
        b"\xef\xbb\xbf" + decisions.path.read_bytes().replace(b"\n", b"\r\n")
    )
    assert decisions.apply(filaments(10))["note"].tolist() == ["é"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text.replace("skysift_decisions: 1", "skysift_decisions: 2"), "format 2"),
        (lambda text: text.replace("skysift_decisions", "other"), "not a decisions file"),
        (lambda text: text.replace(" accept ", " yes "), "the decision 'yes'"),
        (lambda text: text.replace(" filament ", " Filament "), "the kind 'Filament'"),
        (lambda text: text.replace("\n1 ", '\n"" '), "no object number"),
        (lambda text: text[:-60], "cannot be read"),
    ],
)
def test_a_file_that_is_not_understood_is_left_alone(decisions, damage, message):
    decisions.record(filaments(10), 0, "accept")
    decisions.path.write_text(text := damage(decisions.path.read_text()))
    with pytest.raises(InputError, match=message):
        decisions.record(filaments(20), 0, "reject")
    assert decisions.path.read_text() == text


def test_mistakes_are_named(decisions, tmp_path):
    with pytest.raises(InputError, match="must be one of"):
        decisions.record(filaments(10), 0, "yes")
    with pytest.raises(InputError, match="not a skysift catalogue"):
        decisions.apply(QTable({"a": [1]}))
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="was not saved"):
        Decisions(tmp_path / "file" / "d.ecsv").record(filaments(10), 0, "accept")


@pytest.mark.parametrize(
    ("channels", "pixels", "distance", "expected"),
    # Channels are 7.9 km/s, and a pixel of 6 arcsec is 29 kpc at 1,000 Mpc.
    [
        (1, 5, 10, True),
        (93, 5, 10, True),
        (97, 5, 10, False),
        (9, 9, 1000, True),
        (9, 12, 1000, False),
    ],
)
def test_plausibility_limits(simulated, channels, pixels, distance, expected):
    labels = np.zeros(simulated.cube.shape, int)
    labels[:channels, 10:13, :pixels] = 1
    catalog = hi.measure(simulated.cube, labels, distances=distance * u.Mpc)
    assert plausible(catalog, simulated.cube).tolist() == [expected]


def test_a_narrow_line_is_implausible_and_an_unknown_distance_is_not(simulated):
    cube, labels = simulated.cube, np.zeros(simulated.cube.shape, int)
    fine = replace(cube, spectral=replace(cube.spectral, step=cube.spectral.step / 2))
    labels[5, 5:8, 5:8], labels[9:12, 20:60, 20:60] = 1, 2
    catalog = hi.measure(fine, labels)
    catalog["distance"][:] = np.nan
    assert plausible(catalog, fine).tolist() == [False, True]


def test_a_decision_does_not_pass_to_a_neighbour_when_its_row_is_cut(decisions, simulated):
    close = filaments([10, 10.02])
    decisions.record(close, 0, "reject")
    assert decided(decisions, close[1:]) == ["undecided"]
    assert decided(decisions, filaments(10.005)) == ["reject"]
    pair = hi.measure(simulated.cube, simulated.labels)[[0, 0]]
    pair["v_opt"][1] += 0.4 * pair["w20_kms"][0]
    decisions.record(pair, 0, "accept")
    assert decided(decisions, pair[1:]) == ["undecided"]
    assert decided(decisions, pair[:1]) == ["accept"]


def test_a_decision_stays_with_every_row_that_it_was_made_for(decisions):
    runs = [filaments(lon) for lon in (10, 10.02, 10.04)]
    decisions.record(runs[0], 0, "accept")
    decisions.record(runs[1], 0, note="moved")
    decisions.record(runs[2], 0, "reject")
    assert [decided(decisions, run) for run in runs] == [["reject"]] * 3


def test_lines_pasted_from_another_file_replace_no_other_objects(decisions, tmp_path):
    catalog, other = filaments([10, 20]), Decisions(tmp_path / "other.ecsv")
    decisions.record(catalog, 0, "accept")
    other.record(catalog, 1, "reject")
    with decisions.path.open("a") as file:
        print(other.path.read_text().splitlines()[-1], file=file)
    assert decided(decisions, catalog) == ["accept", "reject"]
    decisions.record(catalog, 0, "unsure")
    assert decided(decisions, catalog) == ["unsure", "reject"]


def test_a_catalogue_saved_as_fits_matches_and_one_without_a_frame_is_named(decisions, tmp_path):
    decisions.record(catalog := filaments(10), 0, "accept")
    catalog.write(tmp_path / "c.fits")
    assert decided(decisions, QTable.read(tmp_path / "c.fits")) == ["accept"]
    catalog.meta.clear()
    with pytest.raises(InputError, match="frame"):
        decisions.apply(catalog)
