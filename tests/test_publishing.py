import argparse
import json
import shlex
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.io import fits, votable
from astropy.io.votable.ucd import check_ucd
from astropy.table import MaskedColumn, QTable, Table
from hypothesis import given
from hypothesis import strategies as st

import skysift
from skysift import InputError, filaments, hi
from skysift.cubes import make_cube
from skysift.filaments.segmentation import Segmentation
from skysift.filaments.tracers.velocities import DESCRIPTIONS as VELOCITY_COLUMNS
from skysift.publishing import command, ds9, exporting, matching, values
from skysift.publishing.columns import describe
from skysift.vetting import Decisions

NOTE = 'a "quoted" {brace}; it\'s <b>&amp; #1, é α 😀 \\'  # noqa: RUF001
CUBE = {"CTYPE1": "RA---SIN", "CTYPE2": "DEC--SIN", "CRVAL1": 150.0, "CRVAL2": 60.0}
CUBE |= {"CRPIX1": 30.0, "CRPIX2": 20.0, "CDELT1": -6 / 3600, "CDELT2": 6 / 3600}
CUBE |= {"CTYPE3": "FREQ", "CRVAL3": 1.4e9, "CDELT3": 2e4, "CRPIX3": 1.0, "CUNIT3": "Hz"}
CUBE |= {"RESTFRQ": 1420405751.768, "BUNIT": "Jy/beam", "BMAJ": 0.005, "BMIN": 0.005}


def finish(folder, notebook, **parameters):
    products = sorted(path.name for path in folder.iterdir())
    record = {"format_version": 1, "notebook": notebook, "started": "2026-01-02T03:04:05+00:00"}
    record |= {"parameters": parameters, "products": products, "input_checksums": {}}
    (folder / "run.json").write_text(json.dumps(record | {"versions": {"skysift": "0.1.0"}}))
    return folder


def filament_run(folder, header, rows=(20, 45, 70)):
    """Straight filaments along these rows, from column 20 to 100."""
    y, x = np.mgrid[:90, :120]
    ridge = sum((np.exp(-((y - row) ** 2) / 8) for row in rows), 0 * y) * (abs(x - 60) <= 40)
    pixels = 1e21 * (1 + ridge + np.random.default_rng(0).normal(0, 0.01, y.shape))
    folder.mkdir(exist_ok=True)
    fits.writeto(folder / "map.fits", pixels, header)
    sky = skysift.read_map(folder / "map.fits")
    seg = Segmentation(sky.derived(ridge * 1.0, ""), sky.derived((ridge > 0.4).astype("u1"), ""))
    distance = None if sky.wcs is None else 2 * u.kpc
    filaments.catalog(sky, seg, distance=distance).write(folder)
    return finish(folder, "segmentation", map_path=str(folder / "map.fits"), threshold=0.5)


def galaxy_run(folder, cards=CUBE, count=2):
    """Blobs at (x, y) = (15, 20) and (45, 20), longer along the diagonal from -x-y to +x+y."""
    z, y, x = np.mgrid[:24, :40, :60]
    pixels, labels = np.random.default_rng(0).normal(0, 1e-4, z.shape), np.zeros(z.shape, "i4")
    for number, at in enumerate((15, 45)[:count], 1):
        along, across = (x - at + y - 20) / 2**0.5, (x - at - y + 20) / 2**0.5
        blob = np.exp(-((along / 3) ** 2 + (across / 1.5) ** 2 + ((z - 12) / 2) ** 2) / 2)
        pixels += blob
        labels[blob > 1e-3] = number
    cube = make_cube(pixels.astype("f4"), fits.Header(cards), facts={})
    hi.write_products(cube, labels, hi.measure(cube, labels), folder)
    return finish(folder, "hi_source_finding", cube_path="/data/field.fits", method="sofia")


@pytest.fixture(scope="module")
def runs(tmp_path_factory, sky_header):
    """A run of each kind, whose first row is accepted with a note and whose second is rejected."""
    made = {
        "filaments": filament_run(tmp_path_factory.mktemp("map"), sky_header()),
        "sources": galaxy_run(tmp_path_factory.mktemp("cube")),
    }
    for name, folder in made.items():
        table, decisions = Table.read(folder / f"{name}.ecsv"), Decisions(folder / "decisions.ecsv")
        decisions.record(table, 0, "accept", NOTE.replace("; ", ";\n"))
        decisions.record(table, 1, "reject")
    return made


def load(folder, name, suffix):
    path = folder / f"{name}.{suffix}"
    if suffix == "vot":
        return votable.parse_single_table(path, verify="exception").to_table()
    if suffix != "dat":
        return Table.read(path, **{"character_as_bytes": False} if suffix == "fits" else {})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'Jy/beam' did not parse as cds unit")
        table = Table.read(path, format="ascii.cds", readme=folder / "ReadMe")
    for column in table.itercols():
        if str(column.unit) == "Jy/beam":
            column.unit = u.Jy / u.beam
    return table


def assert_same(read, table, suffix):
    assert read.colnames == table.colnames and len(read) == len(table)
    for column in table.itercols():
        back = read[column.name]
        if column.dtype.kind in "OU":
            texts = [text or "" for text in column.tolist()]
            texts = list(map(values.ascii_text, texts)) if suffix in ("fits", "dat") else texts
            assert [text or "" for text in back.tolist()] == texts
            continue
        factor = (back.unit or u.one).to(column.unit or u.one)
        ours, theirs = (np.ma.filled(np.ma.array(c, float), np.nan) for c in (column, back))
        margin = {"rtol": 1e-6, "atol": 1e-7 * (column.unit == u.deg)} if suffix == "dat" else {}
        np.testing.assert_allclose(theirs * factor, ours, **{"rtol": 1e-15} | margin)


def assert_all_load(done, name, same_units=False):
    for suffix in ("fits", "vot", "ecsv", "dat"):
        assert_same(read := load(done.folder, name, suffix), done.table, suffix)
        assert not same_units or all(c.unit == read[c.name].unit for c in done.table.itercols())
    lines = (done.folder / "ReadMe").read_text("ascii").splitlines()
    assert max(map(len, lines)) == 80


def regions(done):
    path = next(path for path in done.files if path.suffix == ".reg")
    return path.read_text("utf-8").splitlines()[4:]


def numbers(line):
    return [float(n.strip('"')) for n in line.partition("(")[2].partition(")")[0].split(",")]


@pytest.mark.parametrize("name", ["filaments", "sources"])
def test_every_format_loads_back_with_its_units_decisions_and_provenance(runs, tmp_path, name):
    done = skysift.export(runs[name], tmp_path)
    assert sorted(tmp_path.iterdir()) == sorted(done.files)
    original = Table.read(runs[name] / f"{name}.ecsv")
    assert_same(done.table[original.colnames], original, "ecsv")
    assert_all_load(done, name, same_units=True)
    assert list(done.table["decision"][:2]) == ["accept", "reject"]
    assert done.table["note"][0] == NOTE
    for file in (f"{name}.fits", f"{name}.vot", f"{name}.ecsv", "ReadMe", "provenance.json"):
        assert b"2026-01-02T03:04:05" in (tmp_path / file).read_bytes()
    with fits.open(tmp_path / f"{name}.fits", checksum=True) as hdus:
        hdus.verify("exception")
    again = Decisions(runs[name] / "decisions.ecsv").apply(Table.read(tmp_path / f"{name}.fits"))
    assert again["decision"][0] == "accept"


@pytest.mark.parametrize("name", ["filaments", "sources"])
def test_the_votable_validates_and_each_column_has_a_ucd(runs, tmp_path, name):
    for path in skysift.export(runs[name], tmp_path, formats="votable").files[:-1]:
        assert votable.validate(str(path), output=None).strip().endswith("found no violations.")
        for field in votable.parse_single_table(path).fields:
            assert field.ucd and check_ucd(field.ucd, check_controlled_vocabulary=True)
            assert field.description != field.name


def test_the_columns_of_notebook_05_have_ucds_too(runs):
    table = Table.read(runs["filaments"] / "filaments.ecsv")
    for name in (*VELOCITY_COLUMNS, "dust_id", "dust_share"):
        table[name] = 1.0
    describe(table, "filaments", table)
    assert all(column.meta["ucd"] for column in table.itercols())


def test_spines_and_rows_are_whole_across_the_pieces_of_a_large_table(runs, tmp_path, monkeypatch):
    whole = skysift.export(runs["filaments"], tmp_path / "whole", formats="ds9")
    monkeypatch.setattr(values, "_ROWS_AT_ONCE", 2)
    monkeypatch.setattr(ds9, "_POINTS_AT_ONCE", 5)
    done = skysift.export(runs["filaments"], tmp_path)
    spines = Table.read(runs["filaments"] / "spines.ecsv")
    for suffix in ("fits", "vot", "ecsv", "dat"):
        assert_same(load(tmp_path, "spines", suffix), spines, suffix)
    system, *lines = regions(done)
    assert regions(whole) == [system, *lines] and system == "galactic"
    assert len(lines) == len(spines) - 3
    assert numbers(lines[0]) == pytest.approx([*spines["lon", "lat"][0], *spines["lon", "lat"][1]])
    assert lines[0].count("{") == lines[0].count("}") == 2 and "color=green" in lines[0]


@pytest.mark.parametrize(
    ("cards", "angle"),
    [({}, 45), ({"CDELT1": 6 / 3600}, 135), ({"CROTA2": 20.0}, 25), ({"CTYPE1": ""}, 45)],
)
def test_ellipses_have_the_galaxys_size_and_angle(tmp_path, cards, angle):
    on_sky = "CTYPE1" not in cards
    cube = CUBE | cards | ({} if on_sky else {"CTYPE2": ""})
    done = skysift.export(galaxy_run(tmp_path, cube, count=1), formats="ds9")
    system, line = regions(done)
    row, scale = done.table[0], 6 if on_sky else 1
    centre = (row["ra_icrs"], row["dec_icrs"]) if on_sky else (16, 21)
    assert system == ("icrs" if on_sky else "image")
    assert numbers(line)[:2] == pytest.approx(centre, abs=1e-6 if on_sky else 0.01)
    assert numbers(line)[2:] == pytest.approx([6 * scale, 3 * scale, angle], rel=0.01)


def test_b1950_positions_are_declared_as_such(tmp_path):
    run = galaxy_run(tmp_path, CUBE | {"RADESYS": "FK4", "EQUINOX": 1950.0}, count=1)
    document = votable.parse(skysift.export(run, formats="votable").files[0])
    systems = {item.ID: (item.system, item.equinox) for item in document.iter_coosys()}
    fields = {field.name: systems.get(field.ref) for field in document.get_first_table().fields}
    assert (fields["ra"], fields["ra_icrs"]) == (("eq_FK4", "B1950.000"), ("ICRS", None))


def test_empty_catalogues_keep_their_columns(tmp_path, sky_header):
    known = Table({"ra": [150.0], "dec": [60.0], "cz": [1.0]})
    for name, run in (
        ("filaments", filament_run(tmp_path / "map", sky_header(), rows=())),
        ("sources", galaxy_run(tmp_path / "cube", count=0)),
    ):
        done = skysift.export(run, match=known)
        assert not len(done.table) and {"ra_icrs", "match_cz"} < set(done.table.colnames)
        assert_all_load(done, name)
        assert len(regions(done)) == 1 and not (done.folder / f"{name}.dat").read_bytes()


def test_a_map_without_coordinates_is_exported_and_matched_in_pixels(tmp_path):
    run = filament_run(tmp_path, fits.Header({"BUNIT": "2.5e20 cm-2"}))
    done = skysift.export(run, match=Table({"x": [30], "y": [46.5]}))
    assert_all_load(done, "filaments")
    assert regions(done)[0] == "image" and numbers(regions(done)[1])[1] % 25 == pytest.approx(
        21, 0.02
    )
    assert done.table["match_separation"].compressed() == pytest.approx([1.5], abs=0.2)
    with pytest.raises(InputError, match="needs x and y"):
        skysift.cross_match(run, Table({"ra": [1.0], "dec": [2.0]}))


def test_any_column_of_a_users_table_reaches_every_format(runs, tmp_path):
    first = Table.read(runs["sources"] / "sources.ecsv")[0]
    known = QTable({"where": SkyCoord([first["ra"], 0], [first["dec"], 0], unit="deg")})
    known["Näme (main)"], known["name main"] = ['# a\n\n"b"\tc\x00d', "x"], [b"NGC 1", b""]
    known["row"], known["ROW"] = np.array([2**64 - 1, 0], "u8"), np.array([-3, 4], ">i2")
    known["ok"], known["vector"] = [False, True], [[1, 2], [3, 4]]
    known["gap"] = MaskedColumn([1, 2], mask=[True, False], description="[1] 3 to 6 " * 20)
    known["tiny"] = [-1.234567e-200, 1] * u.erg
    known["single"] = np.array([0.1, np.nan], "f4")
    done = skysift.export(runs["sources"], tmp_path, match=known)
    assert done.table["match_N_me_main"][0] == '# a "b" c d'
    assert done.table["match_row_"][0] == str(2**64 - 1) and done.table["match_ROW__"][0] == -3
    assert_all_load(done, "sources")


def test_a_unit_that_a_standard_lacks_is_named_in_the_description():
    column, text = values.in_standard_unit(
        Table.Column([1.0], unit="adu", description="Sky"), "cds"
    )
    assert (text, column.description, column[0]) == ("", "Sky (in adu)", 1)


def test_only_chosen_rows_are_kept_and_the_rest_are_counted(runs, tmp_path):
    done = skysift.export(runs["filaments"], tmp_path, only="accept,undecided", formats=["ecsv"])
    assert set(load(tmp_path, "spines", "ecsv")["id"]) == set(done.table["id"]) == {1, 3}
    assert "1 rows are left out" in repr(done)


def test_galaxies_match_by_position_and_velocity(runs, tmp_path):
    table = Table.read(runs["sources"] / "sources.ecsv")
    centre, speed = SkyCoord(table["ra"][0], table["dec"][0], unit="deg"), table["v_opt"][0]
    places = centre.directional_offset_by(0, [20, 5, 10, 50] * u.arcsec).to_string(
        "hmsdms", sep=":"
    )
    rows = zip("abcd", places, ["", speed + 900, speed + 30, speed], strict=True)
    lines = [f"{name};{place.replace(' ', ';')};{v}\r\n" for name, place, v in rows]
    (tmp_path / "known.csv").write_text("\ufeffName;RA;Dec;cz\r\n" + "".join(lines) + "e;;;\r\n")

    def match(**options):
        return skysift.cross_match(runs["sources"], tmp_path / "known.csv", **options)

    nearest = match()
    assert nearest["match_Name"].tolist() == ["c", None] and list(nearest["match_count"]) == [2, 0]
    assert nearest["match_separation"][0] == pytest.approx(10, abs=0.01)
    assert nearest["match_velocity_offset"][0] == pytest.approx(30)
    assert "1 have no position" in nearest.meta["match"]
    every = match(keep="all", radius="1 arcmin", velocity_tolerance="1000 km/s")
    assert every["match_Name"].tolist() == [*"bcad", None] and list(every["id"]) == [1, 1, 1, 1, 2]


def test_a_clump_matches_anywhere_along_a_spine(runs):
    sky = skysift.read_map(runs["filaments"] / "map.fits")
    places = sky.pixel_to_world([27.3, 60, 115], [46, 33, 45]).icrs
    clumps = Table({"RAJ2000": places.ra.deg, "DEJ2000": places.dec.deg})
    matched = skysift.cross_match(skysift.open_run(runs["filaments"]), clumps, keep="all")
    hit = matched[matched["match_count"] > 0]
    assert len(matched) == 3 and hit["y"] == pytest.approx([45], abs=0.2)
    assert hit["match_row"] == [0] and hit["match_separation"][0] == pytest.approx(11.5, abs=2)


@given(st.integers(0, 1000), st.floats(-90, 90), st.sampled_from([0.3, 2.0, 40.0]))
def test_matches_are_astropys_also_over_the_seam_and_the_poles(seed, latitude, degrees):
    rng, centre = np.random.default_rng(seed), SkyCoord(0, latitude, unit="deg")
    ours, theirs = (
        centre.directional_offset_by(*rng.uniform(0, [[360], [3 * degrees]], (2, 20)) * u.deg)
        for _ in range(2)
    )
    columns = {"id": range(20), "lon": ours.ra.deg, "lat": ours.dec.deg}
    table = Table(columns | dict.fromkeys(("x", "y", "length"), [1] * 20), meta={"frame": "icrs"})
    found = matching.cross_match(table, Table({"at": theirs}), radius=degrees * u.deg)
    apart = ours[:, None].separation(theirs).arcsec
    assert list(found["match_count"]) == list((apart <= degrees * 3600).sum(axis=1))
    assert np.ma.allclose(found["match_separation"], apart.min(axis=1))


def test_an_equinox_is_part_of_the_frame():
    columns = dict.fromkeys(("id", "x", "y", "length"), (1,)) | {"lon": [10.0], "lat": [20.0]}
    place = SkyCoord([10], [20], unit="deg", frame="fk5", equinox="J1975").icrs
    table = Table(columns, meta={"frame": "fk5 1975.0"})
    known = Table({"ra": place.ra, "dec": place.dec})
    assert skysift.cross_match(table, known, radius="0.01 arcsec")["match_count"] == [1]


def test_no_input_edit_or_foreign_file_is_lost(runs, tmp_path):
    run = runs["sources"]
    with pytest.raises(InputError, match="is an input"):
        skysift.export(run, run, overwrite=True)
    (tmp_path / "sources.reg").write_text("mine")
    with pytest.raises(InputError, match="not from an export"):
        skysift.export(run, tmp_path, formats="ds9")
    for _ in range(2):
        skysift.export(run, tmp_path, formats="cds")
    (tmp_path / "ReadMe").write_text("my abstract")
    with pytest.raises(InputError, match="ReadMe was edited"):
        skysift.export(run, tmp_path, formats="cds")
    done = skysift.export(run, tmp_path, formats="ds9", overwrite=True)
    assert "not updated: ReadMe, sources.dat" in done.notes[-1]
    assert (tmp_path / "ReadMe").read_text() == "my abstract"


def test_a_failed_export_leaves_the_earlier_one(runs, tmp_path, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    skysift.export(runs["sources"], tmp_path, formats="ecsv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(exporting, "write_cds", full)
    with pytest.raises(OSError, match="No space"):
        skysift.export(runs["sources"], tmp_path, title="New")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"formats": "fits,csv"}, "one or more of fits, votable"),
        ({"only": "accepted"}, "one or more of undecided, accept"),
        ({"decisions": "absent.ecsv"}, "absent.ecsv does not exist"),
        ({"radius": "5 arcsec"}, "give match too"),
        ({"match": "absent.csv"}, "Cannot read the catalogue to match"),
        ({"match": {"ra": [1], "dec": [2]}, "radius": 5}, "have a unit"),
        ({"match": {"ra": [1], "dec": [2]}, "radius": "5 pix"}, "give radius in arcsec"),
        ({"match": {"ra": [1], "dec": [2]}, "velocity_tolerance": "5 km/s"}, "a column velocity"),
        ({"match": {"ra": [1], "dec": [200]}}, "not all on the sky"),
        ({"match": {"name": ["a"]}}, "needs ra and dec, or l and b; it has 'name'"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(runs, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        skysift.export(runs["sources"], tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_the_manuals_examples_run(runs, tmp_path, monkeypatch, capsys):
    text = (Path(__file__).parents[1] / "docs" / "export.md").read_text("utf-8")
    blocks = [block.partition("\n")[::2] for block in text.split("```")[1::2]]
    monkeypatch.chdir(tmp_path)
    galaxy_run(tmp_path / "out")
    (tmp_path / "out/decisions.ecsv").write_bytes((runs["sources"] / "decisions.ecsv").read_bytes())
    Path("known.csv").write_text(next(body for kind, body in blocks if kind == "text"))
    parser = argparse.ArgumentParser()
    command.add_command(parser.add_subparsers(dest="command"))
    for kind, body in blocks:
        if kind == "python":
            exec(body, {})
        for line in body.splitlines() if kind == "sh" else ():
            command.run(parser.parse_args(shlex.split(line, comments=True)[1:]))
    assert "Kept only accept, unsure" in capsys.readouterr().out
    assert (tmp_path / "out/export/ReadMe").exists() and (tmp_path / "paper/sources.vot").exists()


def test_the_command_loads_no_science_until_it_runs():
    code = "import sys, skysift.publishing.command; print({'astropy', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
