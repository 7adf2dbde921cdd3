"""Recognising an architecture from the names and shapes of its tensors."""
