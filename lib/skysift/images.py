"""What maps and cubes share: pixels that travel with their WCS, unit and beam."""

import html
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from astropy import units as u
from astropy.io import fits
from astropy.wcs import WCS
from radio_beam import Beam

from .files import PathLike, refuse_overwrite
from .fitsio import write_image
from .header import make_header


class Summarised:
    """Shows `summary` as text in a terminal and as a table in a notebook."""

    def summary(self) -> Mapping[str, object]:
        """Return what a reader should know, by label."""
        raise NotImplementedError

    def __repr__(self) -> str:
        rows = (f"  {label}: {value}" for label, value in self.summary().items())
        return "\n".join([type(self).__name__, *rows])

    def _repr_html_(self) -> str:
        # MathJax would otherwise typeset whatever lies between two dollar signs in a file name.
        rows = "".join(
            f"<tr><th>{html.escape(label)}</th>"
            f'<td style="text-align:left">{html.escape(str(value))}</td></tr>'
            for label, value in self.summary().items()
        )
        return (
            f'<table class="tex2jax_ignore mathjax_ignore">'
            f"<caption>{type(self).__name__}</caption>{rows}</table>"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Image(Summarised):
    """Pixels and what is known about them. A missing fact is None.

    Attributes
    ----------
    data : array
        Anything with a shape, a dtype and slicing. ``numpy.asarray`` loads it. Blanks are NaN.
    facts : dict
        What was read or assumed, for people.
    cards : dict
        Further header cards to write.
    sources : tuple of Path
        The files that it was made from. `write` refuses to replace them.
    """

    data: Any
    wcs: WCS | None = None
    unit: u.UnitBase | None = None
    beam: Beam | None = None
    facts: dict[str, str] = field(default_factory=dict, kw_only=True)
    cards: dict[str, Any] = field(default_factory=dict, kw_only=True)
    sources: tuple[Path, ...] = field(default=(), kw_only=True)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    def summary(self) -> dict[str, object]:
        size = " x ".join(f"{count:,}" for count in reversed(self.shape))
        return {"size": f"{size} pixels, {self.data.dtype}", **self.facts}

    def make_header(self) -> fits.Header:
        """Return the header that `write` gives the file."""
        header = make_header(self.wcs, self.unit, self.beam)
        header.update(self.cards)
        return header

    def write(self, path: PathLike) -> Path:
        """Write a FITS file, atomically and in bounded memory, and return its path."""
        refuse_overwrite(path, self.sources)
        write_image(path, self.data, self.make_header())
        return Path(path)
