"""Recipes for the models that come with lcabench, and the loop that trains them."""
