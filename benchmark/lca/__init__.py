"""Convolutional sparse coding by the locally competitive algorithm (LCA), with lcapt's results."""


def prepare() -> None:
    """Compile or load the CPU solver, so that no later call has to write a file or wait for the compiler."""
    from lcabench.benchmark.lca.sparse import solver  # noqa: F401
