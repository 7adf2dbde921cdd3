"""Where each built-in track's data comes from. The module with a track's name holds its `SOURCE`."""
