"""Catalogues for other people: standard formats, provenance, and cross-matches."""
