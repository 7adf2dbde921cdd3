"""Rankings and comparisons, and the files that they are exported as."""
