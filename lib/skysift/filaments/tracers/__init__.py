"""Filaments in CO and other line surveys: their velocities, and their match with the dust's."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
