import pytest
from hypothesis import given
from hypothesis import strategies as st

from skysift import InputError, hi
from skysift.hi.sofia.parfile import read_positions

TEXT = (
    "# A survey\nscfind.threshold = 3.5 # faint\nscfind.kernelsXY = 0, 4\ndilation.enable = true\n"
)
CHANGED = {"scfind.kernelsXY": (0, 4), "scfind.threshold": 3.5, "dilation.enable": True}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "a.par").write_bytes(text if isinstance(text, bytes) else text.encode())
        return hi.read_sofia_settings(tmp_path / "a.par")

    return read


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT.rstrip(),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        "\ufeff" + TEXT.partition("\n")[2],
        TEXT.replace(" ", "\t"),
        TEXT.replace(" ", "\xa0"),
        TEXT.replace("\n", "  \n\n  "),
        TEXT.replace("true", "True"),
        TEXT.replace("survey", "relevé").encode("latin-1"),
        "scfind.threshold = 9\n; a remark\n" + TEXT,
    ],
)
def test_files_read_the_same_however_they_were_saved(read, text):
    assert read(text).changed == CHANGED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scfind.treshold = 4", r"'scfind.treshold' is not a supported.*mean scfind.threshold"),
        ("pipeline.pedantic = false\nnew.key = 1", "'new.key' is not a supported setting"),
        ("input.primaryBeam = pb.fits", "input.primaryBeam = 'pb.fits' is not supported"),
        ("background.enable = true", "background.enable = 'true' is not supported"),
        ("scaleNoise.mode = spatial", "scaleNoise.mode = 'spatial' should be one of spectral"),
        ("scfind.threshold = 3,5", "scfind.threshold = '3,5' should be a number above 0"),
        ("scfind.enable = yes", "scfind.enable = 'yes' should be true or false"),
        ("input.region = 0, 9, 0, 9", "input.region = .* should be six numbers"),
        ("linker.radiusXY = 1.5", "should be a whole number"),
        ("reliability.enable = true\nlinker.positivity = true", "linker.positivity must be false"),
        ("flag.auto = true\nflag.radiusSpatial = 2", "flag.radiusSpatial .* is not supported"),
        ("\nscfind.threshold 4", "line 2: expected 'key = value'"),
        (TEXT.encode("utf-16"), "not plain text"),
        ("\n", "is empty"),
    ],
)
def test_what_cannot_be_obeyed_is_refused_by_name(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_old_names_and_idle_new_keys_load(read):
    settings = read("dilation.iterations = 3\nflag.cube =\nbackground.enable = false\n")
    assert settings.changed == {"dilation.iterationsXY": 3}


def test_the_later_of_fmin_and_min_snr_wins(read):
    assert read("reliability.minSNR = 4\nreliability.fmin = 6")["reliability.fmin"] == 6
    assert read("reliability.fmin = 6\nreliability.minSNR = 4")["reliability.fmin"] is None
    assert read("reliability.fmin = 6").replace({"reliability.minSNR": 3}).changed == {}


def test_named_files_are_found_beside_the_settings(read, tmp_path):
    (tmp_path / "noise.fits").touch()
    assert read("input.noise = noise.fits")["input.noise"] == str(tmp_path / "noise.fits")


@pytest.mark.parametrize("row", ["28.5 -3", "28.5,-3,", '"28.5";"-3"', ",\n28.5\t-3 # a quasar"])
def test_positions_are_read_however_they_are_separated(tmp_path, row):
    (tmp_path / "at.csv").write_text(row)
    assert read_positions(tmp_path / "at.csv").tolist() == [[28.5, -3]]
    (tmp_path / "at.csv").write_text("01:54:00 +36:00:00")
    with pytest.raises(InputError, match="line 1: expected a longitude and a latitude in degrees"):
        read_positions(tmp_path / "at.csv")


def test_users_text_stays_text_in_a_notebook():
    assert "<b>" not in hi.SofiaSettings({"parameter.prefix": "<b>"})._repr_html_()


@given(st.sampled_from(list(hi.SofiaSettings())), st.text("0123456789 ,.-etrunaf", max_size=12))
def test_any_value_is_refused_by_name_or_survives_a_copy(key, text):
    try:
        settings = hi.SofiaSettings({key: text})
    except InputError as error:
        assert key in str(error)
    else:
        assert settings.replace({}) == settings


def test_users_own_files_load_or_name_their_placeholders(shared_data):
    paths = sorted((shared_data / "sofia" / "settings").glob("*.par"))
    assert len(paths) == 11
    for path in paths:
        if path.stem == "hifriends_sdc2":
            with pytest.raises(InputError, match=r"scfind_threshold.*_threshold.*reliability_fmin"):
                hi.read_sofia_settings(path)
        else:
            assert hi.read_sofia_settings(path).changed
