"""Viewers for skysift maps, cubes and results."""
