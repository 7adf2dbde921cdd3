"""Small networks with the key names and the wiring of well-known code bases. They share no code with lcabench."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

KUANGLIU = ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010))
DATASET = ((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616))
DEEPMIND = ((0.4914, 0.4822, 0.4465), (0.2471, 0.2435, 0.2616))
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
HALVES = ((0.5,) * 3, (0.5,) * 3)
RAW = ((0.0,) * 3, (1.0,) * 3)


def conv(reads, width, kernel=3, stride=1, padding=None):
    return nn.Conv2d(reads, width, kernel, stride, kernel // 2 if padding is None else padding, bias=False)


def pooled(x):
    return x.mean((2, 3))


def normalised(pixels, constants):
    mean, std = (torch.tensor(values).view(-1, *[1] * (pixels.ndim - 2)) for values in constants)
    return (pixels - mean) / std


class Basic(nn.Module):
    """kuangliu's block, or with `keyless` akamaster's."""

    def __init__(self, reads, width, stride, act, keyless=None):
        super().__init__()
        self.conv1, self.bn1 = conv(reads, width, 3, stride), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = conv(width, width), nn.BatchNorm2d(width)
        self.act, self.keyless, self.extra = act, keyless, width - reads
        self.shortcut = nn.Sequential()
        if stride > 1 and not keyless:
            self.shortcut = nn.Sequential(conv(reads, width, 1, stride), nn.BatchNorm2d(width))

    def forward(self, x):
        branch = self.bn2(self.conv2(self.act(self.bn1(self.conv1(x)))))
        if self.keyless and self.extra:
            x = F.avg_pool2d(x, 2) if self.keyless == "average" else x[:, :, ::2, ::2]
            front = 0 if self.keyless == "end" else self.extra // 2
            x = F.pad(x, (0, 0, 0, 0, front, self.extra - front))
        return self.act(branch + self.shortcut(x))


class PreAct(nn.Module):
    def __init__(self, reads, width, stride, act, raw=False):
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(reads), conv(reads, width, 3, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(width), conv(width, width)
        self.shortcut = nn.Sequential(conv(reads, width, 1, stride)) if stride > 1 else None
        self.act, self.raw = act, raw

    def forward(self, x):
        out = self.act(self.bn1(x))
        skip = self.shortcut(x if self.raw else out) if self.shortcut else x
        return self.conv2(self.act(self.bn2(self.conv1(out)))) + skip


class ResNet(nn.Module):
    def __init__(self, widths=(8, 16, 32), depth=2, act=F.relu, pool=False, channels=3, classes=10, **block):
        super().__init__()
        self.conv1, self.bn1 = conv(channels, widths[0]), nn.BatchNorm2d(widths[0])
        self.act, self.pool, self.stages = act, pool, add_stages(self, Basic, widths, depth, act=act, **block)
        self.linear = nn.Linear(widths[-1], classes)

    def forward(self, x):
        x = self.act(self.bn1(self.conv1(x)))
        x = F.max_pool2d(x, 3, 2, 1) if self.pool else x
        for stage in self.stages:
            x = stage(x)
        return self.linear(pooled(x))


class PreActResNet(nn.Module):
    def __init__(self, widths=(8, 16, 24, 32), final_norm=True, act=F.relu, **block):
        super().__init__()
        self.conv1 = conv(3, widths[0])
        self.act, self.stages = act, add_stages(self, PreAct, widths, 2, act=act, **block)
        self.bn = nn.BatchNorm2d(widths[-1]) if final_norm else None
        self.linear = nn.Linear(widths[-1], 10)

    def forward(self, x):
        x = self.conv1(x)
        for stage in self.stages:
            x = stage(x)
        return self.linear(pooled(self.act(self.bn(x)) if self.bn else x))


def add_stages(net, block, widths, depth, **options):
    for number, (reads, width) in enumerate(zip((widths[0], *widths), widths, strict=False)):
        rest = [block(width, width, 1, **options) for _ in range(depth - 1)]
        net.add_module(f"layer{number + 1}", nn.Sequential(block(reads, width, 2 if number else 1, **options), *rest))
    return [getattr(net, f"layer{number + 1}") for number in range(len(widths))]


class Holder(nn.Module):
    """Blocks in a row, under one more attribute name."""

    def __init__(self, name, blocks):
        super().__init__()
        self.add_module(name, nn.Sequential(*blocks))

    def forward(self, x):
        return next(self.children())(x)


class TradesBlock(nn.Module):
    def __init__(self, reads, width, stride):
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(reads), conv(reads, width, 3, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(width), conv(width, width)
        self.convShortcut = conv(reads, width, 1, stride) if reads != width else None

    def forward(self, x):
        out = F.relu(self.bn1(x))
        return self.conv2(F.relu(self.bn2(self.conv1(out)))) + (self.convShortcut(out) if self.convShortcut else x)


class TradesWRN(nn.Module):
    def __init__(self, sub_block=True, bias=True):
        super().__init__()

        def stage(reads, width, stride):
            return Holder("layer", [TradesBlock(reads, width, stride), TradesBlock(width, width, 1)])

        self.conv1 = conv(3, 8)
        self.block1, self.block2, self.block3 = stage(8, 16, 1), stage(16, 32, 2), stage(32, 64, 2)
        self.sub_block1 = stage(8, 16, 1) if sub_block else None
        self.bn1, self.fc = nn.BatchNorm2d(64), nn.Linear(64, 10, bias)

    def forward(self, x):
        return self.fc(pooled(F.relu(self.bn1(self.block3(self.block2(self.block1(self.conv1(x))))))))


class DeepMindBlock(nn.Module):
    def __init__(self, reads, width, stride, act):
        super().__init__()
        self.batchnorm_0, self.conv_0 = nn.BatchNorm2d(reads), conv(reads, width, 3, stride, 0)
        self.batchnorm_1, self.conv_1 = nn.BatchNorm2d(width), conv(width, width)
        self.shortcut = conv(reads, width, 1, stride) if reads != width else None
        self.act, self.edges = act, (0, 1, 0, 1) if stride > 1 else (1, 1, 1, 1)

    def forward(self, x):
        out = self.act(self.batchnorm_0(x))
        skip = self.shortcut(out) if self.shortcut else x
        return self.conv_1(self.act(self.batchnorm_1(self.conv_0(F.pad(out, self.edges))))) + skip


class DeepMindWRN(nn.Module):
    def __init__(self, act=F.silu):
        super().__init__()
        self.init_conv, self.act = conv(3, 8), act
        self.layer = nn.Sequential()
        for reads, width, stride in ((8, 16, 1), (16, 32, 2), (32, 64, 2)):
            blocks = [DeepMindBlock(reads, width, stride, act), DeepMindBlock(width, width, 1, act)]
            self.layer.append(Holder("block", blocks))
        self.batchnorm, self.logits = nn.BatchNorm2d(64), nn.Linear(64, 10)

    def forward(self, x):
        return self.logits(pooled(self.act(self.batchnorm(self.layer(self.init_conv(x))))))


class Dense(nn.Module):
    def __init__(self, reads, growth, prepend):
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(reads), conv(reads, 2 * growth, 1)
        self.bn2, self.conv2 = nn.BatchNorm2d(2 * growth), conv(2 * growth, growth)
        self.prepend = prepend

    def forward(self, x):
        new = self.conv2(F.relu(self.bn2(self.conv1(F.relu(self.bn1(x))))))
        return torch.cat([new, x] if self.prepend else [x, new], 1)


class Transition(nn.Module):
    def __init__(self, reads):
        super().__init__()
        self.bn, self.conv = nn.BatchNorm2d(reads), conv(reads, reads // 2, 1)

    def forward(self, x):
        return F.avg_pool2d(self.conv(F.relu(self.bn(x))), 2)


class DenseNet(nn.Sequential):
    def __init__(self, prepend=True):
        super().__init__()
        self.conv1 = conv(3, 12)
        for number in (1, 2, 3):
            self.add_module(f"dense{number}", nn.Sequential(Dense(12, 6, prepend), Dense(18, 6, prepend)))
            if number < 3:
                self.add_module(f"trans{number}", Transition(24))
        self.bn, self.pool = nn.BatchNorm2d(24), nn.Sequential(nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.linear = nn.Linear(24, 10)


def augmented(pixels):
    side = pixels.shape[-1]
    padded = F.pad(pixels, (4, 4, 4, 4))
    corners = torch.randint(9, (len(pixels), 2)).tolist()
    crops = torch.stack([image[:, y : y + side, x : x + side] for image, (y, x) in zip(padded, corners, strict=True)])
    return torch.where(torch.rand(len(crops), 1, 1, 1) < 0.5, crops, crops.flip(3))


def train(net, dataset, constants, steps, batch=64, augment=True, radius=0.0, settle=0):
    """One-cycle SGD, against PGD if there is a radius. `settle` more batches move only the statistics."""
    optimiser = torch.optim.SGD(net.parameters(), 0.1, momentum=0.9, weight_decay=5e-4)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.1, total_steps=max(steps, 4))
    for step in range(steps + settle):
        rows = torch.randint(len(dataset) // 2, len(dataset), (batch,)).numpy()
        clean, labels = torch.from_numpy(dataset.pixels(rows)), torch.from_numpy(dataset.labels[rows])
        clean = pixels = augmented(clean) if augment else clean
        net.eval()
        for _ in range(3 if radius else 0):
            loss = F.cross_entropy(net(normalised(pixels := pixels.detach().requires_grad_(), constants)), labels)
            moved = pixels.detach() + radius / 2 * torch.autograd.grad(loss, pixels)[0].sign()
            pixels = moved.clamp(clean - radius, clean + radius).clamp(0, 1)
        with torch.set_grad_enabled(step < steps):
            loss = F.cross_entropy(net.train()(normalised(pixels, constants)), labels)
        if step < steps:
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
    return net.eval()


def calibrated(net, dataset, constants, batches=4):
    """Random weights, with batch-norms that scale and shift, and the statistics of those weights on real images."""
    for module in net.modules():
        if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
            module.momentum = None
            nn.init.uniform_(module.weight, 0.5, 1.5)
            nn.init.normal_(module.bias, std=0.3)
    return train(net, dataset, constants, steps=0, batch=128, settle=batches)


def assert_same_function(loaded, source, constants, dataset):
    """Logits and input gradients, in float64 so that no ReLU switches by rounding."""
    answers = []
    source = copy.deepcopy(source).double()
    for model in (copy.deepcopy(loaded).double(), lambda pixels: source(normalised(pixels, constants))):
        pixels = torch.from_numpy(dataset.pixels(range(4))).double().requires_grad_()
        logits = model(pixels)
        answers.append((logits, *torch.autograd.grad(logits.square().sum(), pixels)))
    for ours, theirs in zip(*answers, strict=True):
        assert theirs.abs().max() > 0
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-8 * theirs.abs().max().item())


def sources(network):
    return {setting.key: setting.source for setting in network.card.settings}


def values(network):
    return {setting.key: setting.value for setting in network.card.settings}
