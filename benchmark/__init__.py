"""The science, as a plain library: no SQL, HTTP or Celery."""
