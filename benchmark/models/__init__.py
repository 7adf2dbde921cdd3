"""Architectures, built from a typed description."""
