"""BUNIT as observatories spell it, and as other tools expect it back."""

import re

from astropy import units as u

_NAMES = {
    "jy": u.Jy, "ujy": u.uJy, "beam": u.beam, "bm": u.beam, "pixel": u.pix, "pix": u.pix,
    "k": u.K, "kelvin": u.K, "mk": u.mK, "km": u.km, "pc": u.pc, "kpc": u.kpc, "m": u.m, "cm": u.cm,
    "s": u.s, "sr": u.sr, "ster": u.sr, "hz": u.Hz, "mag": u.mag, "av": u.mag, "w": u.W,
}  # fmt: skip
_LOG = re.compile(r"(log_?10|log|lg|dex|ln)(?![a-z0-9])[\s_]*(.*)", re.IGNORECASE)
# What is counted, and which temperature scale is meant, are remarks and not units.
_REMARKS = re.compile(
    r"[(\[]\s*T[^)\]]*[)\]]|\bT_?(mb|a\*?|r\*?|b)(?![a-z])|\bN\s*\(\s*H_?[2I]?\s*\)"
    r"|(?<![a-z])(N_?)?H_?(2(?!\d)|I\b)|\b(atoms?|molecules?|mol)\b",
    re.IGNORECASE,
)
_POWER = r"(?:\^|\*\*)?[({]?([+-]?\d)(?!\d)[)}]?"
_SCALE = re.compile(r"\s*(?:10(?:\^|\*\*)[({]?([+-]?\d+)[)}]?|(\d+\.?\d*(?:[eE][+-]?\d+)?))")
_FACTOR = re.compile(rf"([A-Za-z]+)(?:{_POWER})?|(/)|(\()|(\))(?:{_POWER})?|(-)|[\s.*]+")


def parse_unit(text: str) -> tuple[u.UnitBase, float | None]:
    """Return the linear unit that ``text`` names, and the logarithm's base if it is logarithmic.

    A slash divides by the next factor only, so ``Jy/beam km/s`` is Jy km / (beam s), as radio
    astronomers mean it. Raises ValueError for anything else than a product of known units.
    """
    base = None
    if match := _LOG.fullmatch(text.strip()):
        base, text = (2.718281828459045 if match[1].lower() == "ln" else 10.0), match[2]
    text = _REMARKS.sub(" ", text).replace("[", "(").replace("]", ")").strip()
    if text.startswith("(") and text.endswith(")") and text.count("(") == 1:
        text = text[1:-1]
    if re.match(r"\s*/.*-\d", text):  # "N(H2)/cm^-2" is a quantity over its unit
        text = text.replace("/", "", 1)
    if re.match(r"10[eE]", text):
        raise ValueError("10E21 may mean 1e22 or 10^21")
    text = re.sub(r"\bkms(?=\^?-1)", "km s", text, flags=re.IGNORECASE)
    unit, at = u.dimensionless_unscaled, 0
    if match := _SCALE.match(text):
        scale = float(f"1e{match[1]}" if match[1] else match[2])
        if not 1e-100 < scale < 1e100:
            raise ValueError(f"{match[0]} is no scale")
        unit, at = u.Unit(scale), match.end()
    outer: list[tuple[u.UnitBase, int]] = []  # what stands before each open bracket
    sign = last = 1
    while at < len(text):
        if not (match := _FACTOR.match(text, at)):
            raise ValueError(f"cannot read {text[at:]!r}")
        name, power, slash, opens, closes, group_power, hyphen = match.groups()
        if name:
            unit *= _named(name) ** (sign * int(power or 1))
            sign, last = 1, sign
        elif slash or hyphen:  # "W/m^2-sr": a hyphen keeps the factor on the same side
            sign = -1 if slash else last
        elif opens:
            outer.append((unit, sign))
            unit, sign = u.dimensionless_unscaled, 1
        elif closes and outer:
            before, side = outer.pop()
            unit = before * unit ** (side * int(group_power or 1))
        at = match.end()
    if outer:
        raise ValueError("a bracket is not closed")
    if u.dex in unit.bases or any(abs(power) > 9 for power in unit.powers):
        raise ValueError("a logarithm out of place, or a power that no map has")
    return unit, base


def counts_atoms(text: str) -> bool:
    """Return whether a unit names hydrogen atoms, as ``N(HI) cm-2`` does, and not molecules."""
    return bool(re.search(r"\b(N_?)?H[ _]?I\b|\batoms?\b", text, re.IGNORECASE))


def _named(name: str) -> u.UnitBase:
    if name.lower() == "mjy":  # "MJY" is mega; only an explicit lower-case m is milli.
        return u.mJy if name[0] == "m" else u.MJy
    return _NAMES[name.lower()] if name.lower() in _NAMES else u.Unit(name)


def format_unit(unit: u.UnitBase) -> str:
    """Return ``unit`` for a BUNIT card. CASA and SoFiA need ``Jy/beam``, not ``Jy beam-1``."""
    powers = dict(zip(unit.bases, unit.powers, strict=True))
    for flux in (u.Jy, u.mJy, u.uJy):
        if powers.get(flux) == 1 and powers.get(u.beam) == -1 and unit.scale == 1:
            rest = format_unit(unit / flux * u.beam).replace(" s-1", "/s")
            return f"{flux.to_string('fits')}/beam" + (f".{rest}" if rest else "")
    try:
        return unit.to_string("fits")
    except ValueError:  # FITS allows only powers of ten as a scale, and knows few units.
        return unit.to_string()
