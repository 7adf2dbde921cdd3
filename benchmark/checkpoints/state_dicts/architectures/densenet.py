"""DenseNets, with or without bottlenecks: stages of dense layers, with a transition between each two."""

from itertools import groupby

from lcabench.benchmark.checkpoints.formats.stored import ModelFile
from lcabench.benchmark.checkpoints.state_dicts.convnets import model_of
from lcabench.benchmark.checkpoints.state_dicts.layers import SavedLayer, missing, surplus
from lcabench.benchmark.checkpoints.state_dicts.outline import Group, Outline, check_alike, check_numbers
from lcabench.benchmark.models.description import Conv, DenseNet


def read(outline: Outline) -> ModelFile | None:
    transitions = [group for group in outline.groups if _is_transition(group)]
    dense = [group for group in outline.groups if group not in transitions]
    stages = [list(stage) for _, stage in groupby(dense, lambda group: group.parent)]
    if not transitions or len(stages) < 2 or outline.is_video:
        return None
    check_alike(dense)
    check_alike(transitions)
    check_numbers(dense)
    if len(transitions) != len(stages) - 1:
        raise missing([f"a transition or a stage ({len(transitions)} transitions join {len(stages)} stages)"])
    layers: list[SavedLayer] = []

    def describe(group: Group, channels: int, most: int) -> tuple[Conv, ...]:
        if len(group.convs) != len(group.norms):
            raise missing([f"a convolution or batch-norm of {group.path}"])
        if group.convs[most:]:
            raise surplus(conv.key() for conv in group.convs[most:])
        layers.extend(layer for pair in zip(group.norms, group.convs, strict=True) for layer in pair)
        widths = [channels, *(conv.width for conv in group.convs)]
        return tuple(conv.as_conv(width) for conv, width in zip(group.convs, widths, strict=False))

    channels, described, joints = outline.stem_width, [], list[Conv]()
    for number, stage in enumerate(stages):
        if number:
            joints += describe(transitions[number - 1], channels, most=1)
            channels = joints[-1].channels
        convs = []
        for group in stage:
            convs.append(describe(group, channels, most=2))
            channels += convs[-1][-1].channels
        described.append(tuple(convs))
    fields, first, last = outline.ends(channels, preactivation=True)
    backbone = DenseNet(**fields, stages=tuple(described), transitions=tuple(joints))
    return model_of(outline, backbone, first + layers + last)


def _is_transition(group: Group) -> bool:
    names = group.path.rpartition(".")[2], group.name_of(group.layers[0])
    return any(name.lower().startswith("trans") for name in names)
