"""Running one notebook on many sets of parameters."""
