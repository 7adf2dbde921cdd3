"""Backups of the embedded set-up."""
