"""What each column means, in words and as an IVOA Unified Content Descriptor (UCD)."""

from astropy import units as u
from astropy.io.votable.ucd import check_ucd
from astropy.table import Table

from ..vetting import sky_frame

# "{value}" stands for whatever the map or the cube holds. Filaments bring their own descriptions.
_SHARED = {
    "id": "meta.id;meta.main",
    "x": "pos.cartesian.x;instr.pixel",
    "y": "pos.cartesian.y;instr.pixel",
    "ra_icrs": "pos.eq.ra;meta.main | Right ascension (ICRS)",
    "dec_icrs": "pos.eq.dec;meta.main | Declination (ICRS)",
    "distance": "pos.distance",
    "decision": "meta.code.status | Vetting: accept, reject, unsure or undecided",
    "note": "meta.note | Note made in vetting",
    "match_count": "meta.number",
    "match_row": "meta.id.cross",
    "match_separation": "pos.angDistance",
    "match_velocity_offset": "spect.dopplerVeloc;arith.diff",
}
_FILAMENTS = _SHARED | {
    "lon": "{lon}",
    "lat": "{lat}",
    **dict.fromkeys(("length", "branch_length"), "phys.angSize"),
    **dict.fromkeys(("width", "fwhm"), "phys.angSize;stat.fwhm"),
    "orientation": "pos.posAng",
    "elongation": "phys.size.axisRatio",
    "curvature": "src.morph.param",
    "contrast": "{value};arith.ratio",
    "background": "instr.background",
    "excess": "{value};arith.diff",
    "area": "phys.angArea",
    **dict.fromkeys(("branches", "stretches"), "meta.number"),
    "probability": "stat.probability",
    "column_density": "phys.columnDensity",
    "length_pc": "phys.size",
    "width_pc": "phys.size;stat.fwhm",
    "line_mass": "phys.mass;arith.ratio",
    "mass": "phys.mass",
    **{
        f"flag_{name}": "meta.code.qual"
        for name in ("edge", "blank", "unresolved", "low_aspect", "no_profile")
    },
    "velocity": "spect.dopplerVeloc",
    "velocity_spread": "phys.veloc.dispersion",
    "velocity_gradient": "arith.grad;phys.veloc",
    "line_width": "spect.line.width",
    **dict.fromkeys(("coherent_share", "dust_share"), "stat.filling"),
    "coherence": "meta.code.class",
    "dust_id": "meta.id.cross",
}
_SPINES = _FILAMENTS | {"id": "meta.id.parent", "branch": "meta.id.part"}
_AXES = {"x": "column", "y": "row", "z": "channel"}
_WORLD = {
    "ra": "pos.eq.ra | Right ascension in the cube's frame",
    "dec": "pos.eq.dec | Declination in the cube's frame",
    "l": "pos.galactic.lon | Galactic longitude",
    "b": "pos.galactic.lat | Galactic latitude",
    "lon": "{lon} | Longitude in the cube's frame",
    "lat": "{lat} | Latitude in the cube's frame",
    "freq": "em.freq | Frequency",
    "wave": "em.wl | Wavelength",
    "v_rad": "spect.dopplerVeloc.radio | Radio velocity",
    "v_opt": "spect.dopplerVeloc.opt | Optical velocity",
    "v_app": "spect.dopplerVeloc | Relativistic velocity",
}
_LEVELS = {"w20": "20% of the peak", "w50": "half the peak", "wm50": "half the mean level"}
_ELLIPSES = {"ell": "moment 0", "ell3s": "the pixels above 3 sigma"}
_SOURCES = _SHARED | {
    "name": "meta.id | Name, from the position",
    "id": "meta.id;meta.main | Number of the source, as in the cube of labels",
    **{
        f"{axis}{ending}": f"pos.cartesian.{axis};{ucd} | {text.format(word)}, from 0"
        for axis, word in _AXES.items()
        for ending, ucd, text in (
            ("", "pos.centroid", "The centroid's {}"),
            ("_min", "stat.min", "First {} of the mask"),
            ("_max", "stat.max", "Last {} of the mask"),
            ("_peak", "instr.pixel", "The peak's {}"),
        )
    },
    **_WORLD,
    **{f"{name}_peak": f"{meaning}, at the peak" for name, meaning in _WORLD.items()},
    "n_pix": "meta.number;instr.voxel | Voxels in the mask",
    "f_min": "{value};stat.min | Lowest voxel value",
    "f_max": "{value};stat.max | Highest voxel value",
    "f_sum": "phot.flux | Integrated flux, or the sum of voxel values if the unit says so",
    "rel": "stat.probability | The finder's reliability",
    "score": "stat.value | The finder's score",
    "flag": "meta.code.qual | Sum of 1 (spatial edge), 2 (spectral edge), 4 (beside blanks) "
    "and 8 (beside another source)",
    "fill": "stat.filling | The mask's share of its bounding box",
    "mean": "{value};stat.mean | Mean voxel value",
    "std": "stat.stdev;{value} | Standard deviation of the voxel values",
    "skew": "stat.param | Skewness of the voxel values",
    "kurt": "stat.param | Kurtosis of the voxel values",
    "rms": "instr.det.noise | Noise around the source",
    **{
        name + ending: f"spect.line.width | {kind} at {level}"
        for name, level in _LEVELS.items()
        for ending, kind in (("", "Line width"), ("_kms", "Rest-frame line width"))
    },
    **{
        f"{name}_{ending}": meaning.format(pixels)
        for name, pixels in _ELLIPSES.items()
        for ending, meaning in (
            ("maj", "phys.angSize.smajAxis | Twice the largest standard deviation of {}"),
            ("min", "phys.angSize.sminAxis | Twice the smallest standard deviation of {}"),
            ("pa", "pos.posAng | Major axis of {}, anticlockwise from +y"),
        )
    },
    "kin_pa": "pos.posAng | Kinematic axis towards higher channels, anticlockwise from +y; "
    "-1 if there is none",
    "kin_pa_sky": "pos.posAng | Receding side, east of north in the cube's frame",
    "voxel_sum": "{value};arith.sum | Sum of the voxel values",
    "flux_jyhz": "phot.flux;spect.line | Flux integrated over frequency",
    "flux_jykms": "phot.flux;spect.line | Flux integrated over rest-frame velocity",
    "snr": "stat.snr | Flux over its error",
    "redshift": "src.redshift;pos.barycenter | Barycentric redshift",
    "redshift_cmb": "src.redshift;pos.cmb | Redshift in the CMB frame",
    "milky_way": "meta.code | Within 400 km/s of the local standard of rest",
    "nearby": "meta.code | Recedes at under 1000 km/s in the CMB frame",
    "distance": "pos.distance | Luminosity distance",
    "distance_from": "meta.code | Origin of the distance: user, redshift or none",
    "hi_mass": "phys.mass;em.line.HI | H I mass, for optically thin gas",
    "size_arcsec": "phys.angSize | Four standard deviations along the major axis",
    "size_kpc": "phys.size.diameter | size_arcsec at that distance",
    "size_deconvolved_kpc": "phys.size.diameter | size_kpc with the beam taken out",
}
_MEANINGS = {"filaments": _FILAMENTS, "spines": _SPINES, "sources": _SOURCES}
_VALUES = (
    ("phys.columnDensity", (u.cm**-2, u.g / u.cm**2)),
    ("phot.antennaTemp", (u.K,)),
    ("spect.line.intensity", (u.K * u.km / u.s, u.Jy / u.beam * u.km / u.s)),
    ("phot.flux.density.sb", (u.Jy / u.beam, u.Jy / u.sr, u.Jy / u.pix)),
    ("phot.flux.density", (u.Jy,)),
    ("phot.mag", (u.mag,)),
)


def describe(table: Table, name: str, catalog: Table) -> None:
    """Give the columns of a catalogue, or of its spines, a description and ``meta["ucd"]``."""
    meanings, frame = _MEANINGS[name], getattr(sky_frame(catalog), "name", "")
    if frame == "galactic" or "ecliptic" in frame:
        system = "pos.galactic" if frame == "galactic" else "pos.ecliptic"
        world = {"lon": f"{system}.lon", "lat": f"{system}.lat"}
    elif frame:
        world = {"lon": "pos.eq.ra", "lat": "pos.eq.dec"}
    else:
        world = {"lon": "pos", "lat": "pos"}
    unit = catalog["f_max" if name == "sources" else "excess"].unit or u.one
    value = next((ucd for ucd, units in _VALUES if unit.is_equivalent(units)), "stat.value")
    for column in table.itercols():
        measured = column.name.removeprefix("err_").removesuffix("_err")
        ucd, _, text = meanings.get(measured, "").partition(" | ")
        ucd = ucd.format(value=value, **world)
        if ucd and measured != column.name:
            ucd, text = f"stat.error;{ucd.partition(';')[0]}", f"Standard error of {measured}"
        elif not ucd:  # A user's column keeps its own, but cannot be the table's main one.
            ucd = column.meta.get("ucd", "").replace(";meta.main", "")
        column.description = column.description or text or column.name
        column.meta = {"ucd": ucd} if ucd and check_ucd(ucd, True) else {}
