"""Training data for filament networks: three-class labels, and folds to test them in."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
