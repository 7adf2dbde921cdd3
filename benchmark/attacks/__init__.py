"""Attacks, as plain functions over batches. An attack proposes; the runner judges."""
