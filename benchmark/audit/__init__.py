"""Signs that a model defeats the attack rather than the perturbation, and the stronger attacks that answer them."""
