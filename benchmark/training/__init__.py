"""Recipes for the paper's models and dictionaries, and the loop that trains them."""
