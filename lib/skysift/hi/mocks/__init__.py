"""Mock galaxies with known truth, in simulated noise (`simulate`) or in a real cube (`insert`)."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
