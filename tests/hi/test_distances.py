import astropy.units as u
import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM, Planck18
from astropy.table import QTable

from skysift import InputError, hi
from skysift.hi.distances import hubble_distances


@pytest.fixture
def measure_at(cube_of):
    """Measure one voxel at a barycentric cz and a Galactic position."""

    def measure(cz, lon=264.021, lat=48.253, frame="BARYCENT", **options):
        values = np.zeros((3, 5, 5))
        values[1, 2, 2] = 1
        sky = {"CTYPE1": "GLON-SIN", "CTYPE2": "GLAT-SIN", "CRVAL1": lon, "CRVAL2": lat}
        sky |= {"CRPIX1": 3.0, "CRPIX2": 3.0, "LATPOLE": None, "RADESYS": None}
        axis = {"CTYPE3": "VOPT", "CUNIT3": "km/s", "CRVAL3": cz, "CDELT3": 5.0, "CRPIX3": 2.0}
        cube = cube_of(values, **sky, **axis, SPECSYS=frame)
        return hi.measure(cube, values.astype(int), **options)[0]

    return measure


def test_the_default_cosmology_is_the_one_stated():
    redshifts = np.array([0.004, 0.1, 1.5])
    expected = FlatLambdaCDM(70, 0.3).luminosity_distance(redshifts)
    assert u.allclose(hubble_distances(redshifts)[0], expected, rtol=1e-9)


def test_distance_comes_from_the_cmb_frame(measure_at):
    row = measure_at(3000.0, cosmology="Planck18")
    assert row["redshift_cmb"] * 299792.458 == pytest.approx(3000 + 369.82 * 1.0113, abs=0.1)
    assert u.isclose(row["distance"], Planck18.luminosity_distance(row["redshift_cmb"]))
    assert "Planck18" in row.meta["cosmology"]


def test_lsr_velocities_lose_the_suns_motion(measure_at):
    row = measure_at(0.0, lon=56.16, lat=22.77, frame="LSRK")
    assert row["redshift"] * 299792.458 == pytest.approx(-20, abs=0.01)


@pytest.mark.parametrize(("cz", "milky_way"), [(40.0, True), (-300.0, True), (550.0, False)])
def test_nearby_sources_get_no_redshift_distance(measure_at, cz, milky_way):
    row = measure_at(cz)
    assert (row["nearby"], row["milky_way"], row["distance_from"]) == (True, milky_way, "none")
    assert np.isnan([row[name].value for name in ("distance", "hi_mass", "size_kpc")]).all()
    row = measure_at(cz, distances=7.7 * u.Mpc)
    assert row["hi_mass"].value == pytest.approx(2.356e5 * 7.7**2 * row["flux_jykms"].value, 0.005)


@pytest.mark.parametrize("style", ["id", "degrees", "sexagesimal", "excel", "semicolons"])
def test_a_users_table_wins_over_redshift(simulated, tmp_path, style):
    plain = hi.measure(simulated.cube, simulated.labels)
    ra, dec, name = plain["ra"][1].value, plain["dec"][1].value, plain["name"][1]
    hours, degrees = (":".join((t[:2], t[2:4], t[4:])) for t in name[7:].split("+"))
    text = {
        "id": "id distance\n2 12.5\n99 3\n",
        "degrees": f"# mine\nra,dec,distance\n{ra},{dec},12.5\n200,-30,4\n",
        "sexagesimal": f"RA Dec Distance\n{hours} +{degrees} 12.5\n",
        "semicolons": f"ra;dec;distance;\n{ra};{dec};12.5;\n",
        "excel": f"\ufeffra,dec,distance,name\r\n{ra},{dec},12.5,UGC 1\r\n1,2,,b\r\n",
    }[style]
    (tmp_path / "d.csv").write_bytes(text.encode())
    catalog = hi.measure(simulated.cube, simulated.labels, distances=tmp_path / "d.csv")
    assert list(catalog["distance_from"]) == ["redshift", "user", "redshift"]
    assert catalog["distance"][1] == 12.5 * u.Mpc


def test_a_galaxy_behind_the_source_does_not_lend_its_distance(simulated):
    table = hi.measure(simulated.cube, simulated.labels)["ra", "dec", "v_opt"]
    table["velocity"] = table["v_opt"] + [0, 3000, 0] * u.km / u.s
    table["distance"] = [9000, 9000, 9000] * u.kpc
    catalog = hi.measure(simulated.cube, simulated.labels, distances=table)
    assert list(catalog["distance_from"]) == ["user", "redshift", "user"]
    assert catalog["distance"][0] == 9 * u.Mpc


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"distances": QTable({"id": [1], "dist": [3]})}, "needs the column distance"),
        ({"distances": QTable({"id": [1], "distance": [-3]})}, "must be positive"),
        ({"distances": QTable({"id": [1, 1], "distance": [3, 4]})}, "id 1 more than once"),
        ({"distances": 3 * u.kg}, "one positive length"),
        ({"distances": "absent.csv"}, "Cannot read"),
        ({"cosmology": "Plank"}, "Planck18"),
    ],
)
def test_bad_distances_are_refused(measure_at, options, message):
    with pytest.raises(InputError, match=message):
        measure_at(3000.0, **options)
