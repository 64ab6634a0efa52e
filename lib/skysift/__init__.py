"""Find faint structure in survey data: filaments in maps and H I galaxies in cubes."""

import lazy_loader

# Names load on first use (see __init__.pyi), so importing does not wait for astropy or torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
