"""Convolutional networks on the CPU, with their input gradients, in fewer operations than torch needs.

`layers` describes a network, `assembly` turns it into steps, `machine` runs them, and `program` joins that to torch.
"""


def prepare() -> None:
    """Compile or load the kernels, so that no later call has to write a file or wait for the compiler."""
    from lcabench.benchmark.acceleration.cpu import modules  # noqa: F401
