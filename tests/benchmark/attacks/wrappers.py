"""Things done to a model's input or output that leave its answers all but unchanged."""

import torch
import torch.nn.functional as F


def sawtooth_on_the_margin(logits, period=2.0):
    """The AAA defence (Chen et al., 2022): within each period, the margin falls where it should rise."""
    top = logits.topk(2, dim=1).values
    lead = top[:, :1] - top[:, 1:]
    centre = ((lead / period).floor() + 0.5) * period
    return logits + (logits == top[:, :1]) * (centre - 0.7 * (lead - centre) - lead)


def ripple(x):
    return x + 1e-4 * (1e5 * x).sin()


def one_hot(logits):
    return (logits == logits.amax(dim=1, keepdim=True)).float()


class NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return torch.zeros_like(gradient)


# These can be exported to ONNX too.
PORTABLE = {
    "sigmoid": {"after": lambda z: (2 * z).sigmoid()},
    "tanh": {"after": lambda z: (z - z.amax(dim=1, keepdim=True)).mul(5).tanh()},
    "sharp softmax": {"after": lambda z: (100 * z).softmax(dim=1)},
    "rounded logits": {"after": lambda z: (z * 10).round()},
    "one-hot": {"after": one_hot},
    "sawtooth on the margin": {"after": sawtooth_on_the_margin},
    "ripple on the logits": {"after": ripple},
    "rounded input": {"before": lambda x: (x * 255).round() / 255},
    "sawtooth on the input": {"before": lambda x: 2 * (x * 1024 + 0.5).floor() / 1024 - x},
    "ripple on the input": {"before": ripple},
    "NaN gradient": {"before": lambda x: x + 0 * (x - x).sqrt()},
    "both ends": {"before": lambda x: (x * 255 + 0.5).int().float() / 255, "after": lambda z: z.softmax(dim=1).pow(9)},
    "integers, then a ripple": {"before": lambda x: ripple((x * 255 + 0.5).int().float() / 255)},
}
WRAPPERS = PORTABLE | {
    "tiny scale": {"after": lambda z: z * 1e-20},
    "huge scale": {"after": lambda z: z * 1e20},
    "clipped logits": {"after": lambda z: (z - z.amax(dim=1, keepdim=True)).clamp(min=-0.01)},
    "integer answers": {"after": lambda z: F.one_hot(z.argmax(dim=1), z.shape[1])},
    "rounded in place": {"after": lambda z: z.mul_(10).round_()},
    "lookup table": {"before": lambda x: torch.linspace(0, 1, 256)[(x * 255).round().long()]},
    "detached logits": {"after": torch.Tensor.detach},
    "detached input": {"before": torch.Tensor.detach},
    "numpy": dict.fromkeys(["before", "after"], lambda x: torch.from_numpy(x.detach().numpy().copy())),
    "custom function": dict.fromkeys(["before", "after"], NoGradient.apply),
}
NOISY = {
    "noise on the logits": {"after": lambda z: z + 0.05 * torch.randn_like(z)},
    "noise on the input": {"before": lambda x: x + 0.002 * torch.randn_like(x)},
    "noise after a sigmoid": {"after": lambda z: (z / 2).sigmoid() + 1e-4 * torch.randn_like(z)},
}
