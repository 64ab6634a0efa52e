"""Viewers for skysift maps, cubes and results."""

from .cube import CubeViewer, view_cube
from .plane import PlaneViewer, view_plane
from .vetting import vet

__all__ = ["CubeViewer", "PlaneViewer", "vet", "view_cube", "view_plane"]
