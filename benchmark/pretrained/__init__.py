"""The trained models that come with lcabench."""
