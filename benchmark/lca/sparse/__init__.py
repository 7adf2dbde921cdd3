"""The CPU solver, which steps only the units near threshold. Importing `solver` compiles it, or loads it from disk."""
