"""Residual networks: basic and bottleneck, original and pre-activation, for images or clips, at any widths."""

import re
from dataclasses import dataclass
from itertools import groupby, pairwise

from lcabench.benchmark.checkpoints.formats.stored import ModelFile
from lcabench.benchmark.checkpoints.state_dicts.convnets import model_of
from lcabench.benchmark.checkpoints.state_dicts.layers import SavedLayer, missing, surplus
from lcabench.benchmark.checkpoints.state_dicts.outline import Group, Outline, check_alike, check_numbers
from lcabench.benchmark.models.description import Block, ResNet, Timing

SHORTCUT = re.compile(r"short|down|proj|skip|identity", re.IGNORECASE)


@dataclass(frozen=True)
class Parts:
    group: Group
    convs: list[SavedLayer]
    norms: list[SavedLayer]
    shortcut: Group


def read(outline: Outline) -> ModelFile | None:
    if 2 * sum(len(group.convs) >= 2 and bool(group.norms) for group in outline.groups) < len(outline.groups):
        return None
    blocks = [_parts(group) for group in outline.groups]
    _check_complete(blocks)
    preactivation = _is_preactivated(blocks, outline)
    fields, layers, last = outline.ends(blocks[-1].convs[-1].width, preactivation)
    stages, channels = [], outline.stem_width
    for stage in _stages(blocks):
        described = []
        for block in stage:
            described.append(_describe(block, channels))
            channels = block.convs[-1].width
            pairs = [*zip(block.convs, block.norms, strict=True), (*block.shortcut.convs, *block.shortcut.norms)]
            layers += [layer for pair in pairs for layer in (pair[::-1] if preactivation else pair)]
        stages.append(tuple(described))
    strides = (1, *[2] * (len(stages) - 1))
    time = _usual_timing(stages) if outline.is_video else None
    backbone = ResNet(**fields, stages=tuple(stages), strides=strides, preactivation=preactivation, time=time)
    if _seems_to_lack_last_block(backbone) and "claimed_accuracy" not in outline.state.settings:
        advice = "If the last stage is meant to be shorter than the others, set claimed_accuracy to confirm that."
        raise missing([f"a block after {layers[-1].path}"], advice)
    return model_of(outline, backbone.model_copy(update=_conventions(blocks, backbone, outline)), layers + last)


def _seems_to_lack_last_block(net: ResNet) -> bool:
    """The statistics show any other missing block, but no batch-norm follows this one."""
    *earlier, last = map(len, net.stages)
    return len(earlier) > 1 and not net.final_norm and set(earlier) == {last + 1}


def _usual_timing(stages: list[tuple[Block, ...]]) -> Timing:
    """A stage halves the frames if its strided convolution spans several."""
    strided = [stage[0].convs[len(stage[0].convs) - 2] for stage in stages[1:]]
    return Timing(strides=(1, *(2 if conv.frames > 1 else 1 for conv in strided)))


def _conventions(blocks: list[Parts], net: ResNet, outline: Outline) -> dict[str, object]:
    """Where the code that uses these names departs from the usual settings. Evidence overrules it."""
    names = {block.group.name_of(layer) for block in blocks for layer in block.group.layers}
    if net.time:  # torchvision's have no pool, and the others follow 3D-ResNets-PyTorch
        return {"stem_pool": "none" if "conv1.0" in names else "max3", "shortcut_padding": "end"}
    if "branch.conv0" in names and outline.found.filters and len(net.stages) > 3:  # our own recipes for small images
        return {"strides": (1, 1, *net.strides[2:])}
    if "batchnorm_0" in names:  # DeepMind's WideResNet, and with conv_2d its PreActResNet
        return {"padding": "end", "shortcut_input": "raw" if "conv_2d_1" in names else "activated"}
    if not net.stem and len(net.stages) == 4 and "downsample.0" in names:  # torchvision's, with LCA as its conv1
        return {"stem_pool": "max3"}
    return {"shortcut": "average"} if {"downsample.1", "downsample.2"} <= names else {}  # timm's ResNet-D


def _parts(group: Group) -> Parts:
    shortcut = [layer for layer in group.layers if SHORTCUT.search(group.name_of(layer))]
    if not shortcut and sorted(conv.kernel > 1 for conv in group.convs) == [False, True, True]:
        shortcut = [min(group.convs, key=lambda conv: conv.kernel), *group.norms[2:]]
    convs, norms = ([layer for layer in layers if layer not in shortcut] for layers in (group.convs, group.norms))
    norms.sort(key=lambda norm: group.name_of(norm) != "entry.norm")  # our own name for a pre-activation block's first
    return Parts(group, convs, norms, Group(group.path, shortcut))


def _check_complete(blocks: list[Parts]) -> None:
    check_alike([Group(block.group.path, block.convs + block.norms) for block in blocks])
    check_numbers([block.group for block in blocks])
    usual = max((block.shortcut.keys for block in blocks), key=len)
    for previous, block in pairwise([blocks[0], *blocks]):
        depth = min(len(block.convs), len(block.norms), 3)
        extra = [*block.convs[depth:], *block.norms[depth:], *block.shortcut.convs[1:], *block.shortcut.norms[1:]]
        if depth < 2:
            raise missing([f"a convolution or batch-norm of {block.group.path}"])
        if extra:
            raise surplus(layer.key() for layer in extra)
        widens = block.convs[-1].width != previous.convs[-1].width
        if (block.shortcut.layers or widens) and (absent := usual - block.shortcut.keys):
            raise missing(f"{block.group.path}.{key}" for key in absent)
        if block.shortcut.norms and not block.shortcut.convs:
            raise missing([f"the convolution beside {block.shortcut.norms[0].path}"])


def _is_preactivated(blocks: list[Parts], outline: Outline) -> bool:
    """A batch-norm is as wide as its convolution's output, or else its input."""
    pairs = [pair for block in blocks for pair in zip(block.convs, block.norms, strict=True)]
    after = sum(norm.width == conv.width for conv, norm in pairs)
    before = sum(norm.width == conv.reads for conv, norm in pairs)
    return before > after or (before == after and not outline.norms)


def _stages(blocks: list[Parts]) -> list[list[Parts]]:
    stages = [list(stage) for _, stage in groupby(blocks, lambda block: block.group.parent)]
    if len(stages) > 1:
        return stages
    stages = [blocks[:1]]  # one flat list: a stage starts where the width changes
    for previous, block in pairwise(blocks):
        if block.shortcut.layers or block.convs[-1].width != previous.convs[-1].width:
            stages.append([])
        stages[-1].append(block)
    return stages


def _describe(block: Parts, channels: int) -> Block:
    widths = [channels, *(conv.width for conv in block.convs)]
    return Block(
        convs=tuple(conv.as_conv(width) for conv, width in zip(block.convs, widths, strict=False)),
        projection=block.shortcut.convs[0].as_conv(channels) if block.shortcut.convs else None,
        projection_norm=bool(block.shortcut.norms),
    )
