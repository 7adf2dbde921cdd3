"""Tracks and their datasets. Nothing here imports torch."""
