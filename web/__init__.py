"""Pages, templates, plots and static files."""
