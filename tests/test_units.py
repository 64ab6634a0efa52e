import pytest
from astropy import units as u
from hypothesis import given
from hypothesis import strategies as st

from skysift.header import read_unit
from skysift.units import format_unit, parse_unit

KMS = u.km / u.s


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("JY/BEAM", u.Jy / u.beam),
        ("Jy/Beam", u.Jy / u.beam),
        ("beam-1 Jy", u.Jy / u.beam),
        ("mJy/beam", u.mJy / u.beam),
        ("MJy/sr", u.MJy / u.sr),
        ("K (T_MB)", u.K),
        ("K km/s", u.K * KMS),
        ("K.km.s-1", u.K * KMS),
        ("Jy/beam.km/s", u.Jy / u.beam * KMS),
        ("K kms-1", u.K * KMS),
        ("cm^-2 (K km/s)^-1", u.cm**-2 / u.K / KMS),
        ("KPC", u.kpc),
        ("H2/cm^2", u.cm**-2),
        ("N(H2)/cm^-2", u.cm**-2),
        ("cm^(-2)", u.cm**-2),
        ("10^20 cm^-2", u.Unit(1e20 * u.cm**-2)),
        ("W/m^2-sr", u.W / u.m**2 / u.sr),
    ],
)
def test_units_as_observatories_spell_them(text, unit):
    assert parse_unit(text) == (unit, None)
    assert parse_unit(format_unit(unit)) == (unit, None)


def test_flux_per_beam_is_written_as_other_tools_expect():
    assert format_unit(u.Jy / u.beam) == "Jy/beam"


def test_logarithmic_units_give_their_base():
    for text in ("log10(cm-2)", "log_10(cm^-2)", "lg(cm-2)", "dex(1 / cm2)"):
        assert parse_unit(text) == (u.cm**-2, 10)


@given(st.text("Jymk/^()-0129 .*[]beam", max_size=12))
def test_any_bunit_is_read_or_said_to_be_not_understood(text):
    unit, _, note = read_unit({"BUNIT": text})
    assert (unit is None) == ("give unit=" in note)
