"""Jobs, and the workers that lease them."""
