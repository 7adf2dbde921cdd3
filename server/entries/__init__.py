"""Submitted models and their evaluations."""
