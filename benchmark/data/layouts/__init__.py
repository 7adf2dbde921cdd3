"""Find the classes and splits of a track of one's own."""
