"""Comparing filament detectors as Berthelot et al. (2024) do, and by injection."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
