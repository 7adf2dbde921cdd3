"""The Celery worker, and the confined processes that read and run a submitted model."""
