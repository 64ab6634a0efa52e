"""The V-Net source finder of Barkai et al. (2023), and its training."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
