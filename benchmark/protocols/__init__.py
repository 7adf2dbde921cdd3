"""What is measured: families of conditions, the protocols that combine them, and the plan of one evaluation."""
