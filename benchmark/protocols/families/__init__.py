"""The families, each with the function that measures it."""
