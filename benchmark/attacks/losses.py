"""What attacks maximise."""

import torch
import torch.nn.functional as F
from torch import Tensor


def log_odds_of_error(logits: Tensor, labels: Tensor) -> Tensor:
    """A monotone function of cross-entropy that does not round to zero when the model is confident."""
    true = labels.unsqueeze(1)
    return logits.scatter(1, true, -torch.inf).logsumexp(dim=1) - logits.gather(1, true).squeeze(1)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits, labels, reduction="none")
