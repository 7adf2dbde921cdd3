"""What every part needs of its process: the home folder, progress bars, precision and random draws."""
