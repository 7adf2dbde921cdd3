"""Replaying a step as one CUDA graph, since launching small kernels one by one can take longer than they run."""

from collections.abc import Callable

import torch


class Replayed:
    """Calls `step`, which must work in place on tensors that outlive this object, and never wait for the GPU."""

    def __init__(self, step: Callable[[], None], device: torch.device) -> None:
        self.step, self.device = step, device
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        if self.device.type != "cuda":
            self.step()
            return
        with torch.cuda.device(self.device):
            if self.graph is None:
                self.graph = self._run_and_record()
            else:
                self.graph.replay()

    def _run_and_record(self) -> torch.cuda.CUDAGraph:
        """The real run lets cuDNN choose its algorithms, which it cannot do while recording. Recording runs nothing."""
        graph, aside = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        aside.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(aside):
            self.step()
        torch.cuda.current_stream().wait_stream(aside)
        with torch.cuda.graph(graph, stream=aside, capture_error_mode="thread_local"):
            self.step()
        return graph
