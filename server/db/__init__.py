"""The tables, and connections to their database."""
