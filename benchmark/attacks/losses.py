"""What attacks maximise, and the margin that they lower."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lcabench.benchmark.attacks.settings import PGD_SETTINGS


def margin(logits: Tensor, labels: Tensor) -> Tensor:
    """The true class's lead over the best of the others."""
    true = labels.unsqueeze(1)
    return logits.gather(1, true).squeeze(1) - logits.scatter(1, true, -torch.inf).amax(dim=1)


def margin_over_rival(logits: Tensor, labels: Tensor) -> Tensor:
    """The same over one class, which a second column of labels names."""
    true, rival = logits.gather(1, labels).unbind(dim=1)
    return true - rival


def log_odds_of_error(logits: Tensor, labels: Tensor) -> Tensor:
    """A monotone function of cross-entropy that does not round to zero when the model is confident."""
    true = labels.unsqueeze(1)
    return logits.scatter(1, true, -torch.inf).logsumexp(dim=1) - logits.gather(1, true).squeeze(1)


def rescaled_log_odds(logits: Tensor, labels: Tensor) -> Tensor:
    """The log-odds at a fixed spread of the logits. Only its gradient is of use: the scale differs between calls.

    On a model with small logits, plain log-odds pull toward every rival at once and reach none.
    """
    top = logits.detach().topk(min(3, logits.shape[1]), dim=1).values
    spread = top[:, :1] - top[:, -1:]
    return log_odds_of_error(logits * torch.where(spread > 1e-30, PGD_SETTINGS.logit_spread / spread, 1), labels)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits, labels, reduction="none")


def logit_ratio(logits: Tensor, labels: Tensor) -> Tensor:
    """AutoAttack's DLR loss, which scaling the logits does not change. A second column of labels holds targets."""
    top = logits.topk(min(4, logits.shape[1]), dim=1).values
    if labels.ndim == 2:
        true, rival = logits.gather(1, labels).unbind(dim=1)
        return (rival - true) / (top[:, 0] - top[:, -2:].mean(dim=1) + 1e-12)
    true = logits.gather(1, labels[:, None]).squeeze(1)
    rival = logits.scatter(1, labels[:, None], -torch.inf).amax(dim=1)
    return (rival - true) / (top[:, 0] - top[:, :3][:, -1] + 1e-12)
