"""Users, their secrets and their limits."""
