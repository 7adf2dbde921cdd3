"""Every operator against onnxruntime, in graphs of batch size 1 that then run on a batch."""

import re

import numpy as np
import pytest

from lcabench.benchmark.checkpoints.onnx.reading import RESOLVED
from lcabench.benchmark.models.operators import OPERATORS
from tests.onnx_graphs import PIXELS, answers, classifier, graph, imported, logits_and_gradient, network, normal

TENSORS = {
    "half": 0.5,
    "six": 6.0,
    "other": normal(4, 1, 8),
    "row": normal(8),
    "matrix": normal(8, 5),
    "gain": normal(4),
    "bias": normal(4)[::-1],
    "variance": normal(4) ** 2,
    "kernel": normal(4, 4, 3, 2),
    "grouped": normal(4, 2, 3, 3),
    "line": normal(4, 4, 3),
    "cube": normal(2, 1, 2, 3, 3),
    "mask": normal(9, 9),
}


def case(body, opset=18, **tensors):
    """`body` reads x in [0, 1] or s in [-3, 3], and writes h."""
    return pytest.param(body, opset, tensors, id=f"{opset}-{' '.join(body.split())}"[:110])


def floats(body, opset=18, **tensors):
    return case(f"{body}\n h = Cast<to=1>(i)", opset, **tensors)


def resize(attributes, opset=19):
    return [
        case(f"h = Resize<{attributes}>(s, , by)", opset, by=[1.0, 1.0, 2.0, 1.5]),
        case(f"h = Resize<{attributes}>(s, , , to)", opset, to=[1, 4, 5, 13]),
    ]


UNARY = """Abs Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish
    Identity LeakyRelu LogSoftmax LpNormalization Mish Neg Relu Round Selu Sigmoid Sign Sin Sinh Softmax Softplus
    Softsign Tanh ThresholdedRelu Transpose Flatten Squeeze Dropout Clip Trilu"""
REDUCTIONS = [name for name in OPERATORS if name.startswith("Reduce")]
WINDOWS = [
    "strides=[1,1]",
    "strides=[2,2], pads=[1,1,1,1]",
    "strides=[2,1], pads=[0,1,2,0]",
    'strides=[2,3], auto_pad="SAME_UPPER"',
    'strides=[2,3], auto_pad="SAME_LOWER"',
    'strides=[2,2], auto_pad="VALID"',
]
CEILINGS = [f"strides=[{step},{step}], ceil_mode=1, pads={pads}" for step in (2, 3) for pads in ([1] * 4, [0, 1, 1, 0])]
CASES = [
    *(case(f"h = {name}(s)", 20) for name in UNARY.split()),
    *(case(f"p = Add(x, half)\n h = {name}(p)") for name in ("Log", "Reciprocal", "Sqrt")),
    *(case(f"p = Mul(x, half)\n h = {name}(p)") for name in ("Acos", "Asin", "Tan")),
    *(case(f"h = {name}(s, other)") for name in ("Add", "Sub", "Mul", "Div", "PRelu", "Mod<fmod=1>")),
    *(case(f"h = {name}(s, other, x)") for name in ("Max", "Min", "Sum", "Mean")),
    *(floats(f"i = {name}(s, other)") for name in ("Less", "Greater", "LessOrEqual", "GreaterOrEqual")),
    *(floats(f"a = Less(s, other)\n b = Less(x, half)\n i = {name}(a, b)") for name in ("And", "Or", "Xor")),
    *(floats(f"a = Cast<to=7>(s)\n i = {name}(a, n)", n=-2) for name in ("Div", "Mod", "Equal")),
    floats("a = Less(s, other)\n i = Not(a)"),
    floats("a = Sqrt(s)\n i = IsNaN(a)"),
    floats("a = Round(s)\n b = Div(s, a)\n i = IsInf<detect_negative=0>(b)"),
    floats("i = ArgMax<axis=2>(s)"),
    floats("i = ArgMin<axis=-1, keepdims=0>(s)"),
    case("a = Less(s, other)\n h = Where(a, x, other)"),
    case("h = Pow(s, n)", n=3),
    case("a = CastLike(n, s)\n h = Mul(s, a)", n=3),
    *(case(f"h = {name}<alpha=0.3>(s)", 24) for name in ("Celu", "Elu", "LeakyRelu", "Selu", "HardSigmoid", "Swish")),
    case('h = Gelu<approximate="tanh">(s)', 20),
    case("h = Clip<min=-1.0, max=2.0>(s)", 9),
    case("h = Clip<min=-inf, max=2.0>(s)", 9),
    case("h = Clip(s, , half)"),
    case("h = Clip(s, half, six)"),
    case("top = ReduceMean<keepdims=0>(x)\n h = Clip(s, , top)"),
    *(case(f"h = {name}(s)", opset) for name in ("Softmax", "LogSoftmax<axis=2>") for opset in (11, 13)),
    *(case(f"h = {name}<axes=[1,-1], keepdims=0>(s)", 11) for name in REDUCTIONS),
    *(case(f"h = {name}(s, axes)", axes=[2]) for name in REDUCTIONS),
    case("a = ReduceMean<keepdims=0>(s)\n h = Sub(s, a)"),
    case("h = ReduceSum<noop_with_empty_axes=1>(s)"),
    case("h, i = TopK<axis=2, largest=0>(s, k)", k=[3]),
    case("h, i = TopK<k=3>(s)", 9),
    case("h = CumSum<exclusive=1, reverse=1>(s, axis)", axis=2),
    case("h = CumSum(s, axis)", axis=-1),
    *(case(f"h = Conv<{window}>(s, kernel, bias)") for window in WINDOWS),
    case("h = Conv<group=2, dilations=[2,1]>(s, grouped)"),
    case("a = Reshape(s, to)\n h = Conv<pads=[1,0]>(a, line)", to=[0, 0, -1]),
    case("a = Unsqueeze<axes=[1]>(s)\n h = Conv(a, cube)", 11),
    case("h = ConvTranspose<strides=[2,3], pads=[1,0,0,1], output_padding=[1,1]>(s, kernel, bias)"),
    *(
        case(f"h = {pool} kernel_shape=[3,3], {window}>(s)", 22)
        for pool in ("MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1,")
        for window in WINDOWS + CEILINGS
    ),
    case("h = MaxPool<kernel_shape=[2,3], dilations=[2,2], pads=[1,1,1,1]>(s)"),
    case("h = MatMul(s, matrix)"),
    case("a = Flatten<axis=3>(s)\n h = Gemm<alpha=0.5, beta=2.0, transA=1, transB=1>(matrix, a, half)"),
    case('h = Einsum<equation="...ij,jk->...ki">(s, matrix)'),
    *(case("h = BatchNormalization<epsilon=0.1>(s, gain, bias, gain, variance)", opset) for opset in (7, 15)),
    case("h = InstanceNormalization(s, gain, bias)"),
    case("h = GroupNormalization<num_groups=2>(s, gain, bias)", 21),
    case("h = LayerNormalization<epsilon=0.1>(s, row, row)"),
    case("h = LayerNormalization<axis=2>(s, w)", w=normal(9, 8)),
    case("h = RMSNormalization(s, row)", 23),
    case("h = LRN<size=3, alpha=0.5>(s)"),
    case("h = Attention(s, x, s, mask)", 23),
    case("h = Attention<scale=0.1>(s, x, s)", 23),
    case("h = Concat<axis=-2>(s, x)"),
    case("h = Transpose<perm=[0,3,1,2]>(s)"),
    case("a = Unsqueeze(s, axes)\n h = Squeeze(a, last)", axes=[-1, 1], last=[5]),
    case("h = Tile(s, times)", times=[1, 2, 1, 3]),
    case("h = Trilu<upper=0>(s, k)", k=2),
    case("h = Expand(s, to)", to=[2, 1, 1, 9, 1]),
    case("a, h = Split<axis=2, split=[2,7]>(s)", 11),
    case("a, h = Split<axis=3>(s)", 13),
    case("a, b, h = Split<axis=3, num_outputs=3>(s)"),
    case("h = Slice<starts=[1,-5], ends=[3,100], axes=[1,3]>(s)", 9),
    case("h = Slice(s, a, b, axes, steps)", a=[-2, 1], b=[-(2**63), 2**63 - 1], axes=[2, -1], steps=[-2, 3]),
    case("h = Gather<axis=2>(s, at)", at=[[0, -1], [3, 3]]),
    case("h = Gather<axis=-1>(s, at)", at=2),
    case("at = ArgMax<axis=1>(x)\n h = GatherElements<axis=1>(s, at)"),
    case("at = ArgMax<axis=1>(x)\n a = ReduceMax<axes=[1]>(x)\n h = ScatterElements<axis=1>(s, at, a)", 13),
    case("h = GatherND(s, at)", at=[[0, 1], [0, -1]]),
    case("a = GatherND(x, at)\n h = ScatterND(s, at, a)", at=[[0, 1], [0, 3]]),
    case("h = Pad<pads=[0,1,2,0,0,0,1,3], value=2.0>(s)", 9),
    case("h = Pad(s, pads, half, axes)", pads=[1, -2, 0, 3], axes=[-1, 2]),
    *(case(f'h = Pad<mode="{mode}">(s, p)', 19, p=[0, 0, 2, 1, 0, 0, 0, 3]) for mode in ("edge", "reflect", "wrap")),
    *(case(f'a = Concat<axis=1>(s, x)\n h = DepthToSpace<blocksize=2, mode="{mode}">(a)') for mode in ("DCR", "CRD")),
    case("a = Concat<axis=2>(s, x)\n h = SpaceToDepth<blocksize=2>(a)"),
    *(
        one
        for mode in ("nearest", "linear", "cubic")
        for coordinates in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
        for one in resize(f'mode="{mode}", coordinate_transformation_mode="{coordinates}"')
    ),
    *resize('nearest_mode="floor", coordinate_transformation_mode="asymmetric"'),
    *resize('mode="linear", antialias=1'),
    *resize('mode="cubic", antialias=1, exclude_outside=1, cubic_coeff_a=-0.5'),
    case('h = Upsample<mode="linear", scales=[1.0,1.0,2.0,2.0]>(s)', 7),
    case("h = Upsample(s, by)", 9, by=[1.0, 1.0, 2.0, 3.0]),
    case('h = Resize<mode="linear">(s, by)', 10, by=[1.0, 1.0, 2.0, 3.0]),
    case("n = Shape<start=-1>(s)\n a = ConstantOfShape<value=float[1] {2.5}>(n)\n h = Mul(s, a)"),
    case("n = Size(s)\n r = Range(a, n, b)\n f = Cast<to=1>(r)\n h = Mul(s, f)", a=0, b=36),
    case("a = Constant<value_float=0.25>()\n h = Mul(s, a)"),
    case(
        """n = Size(s)\n big = Greater(n, limit)
        h = If<then_branch = a () => (float[?,?,?,?] t) { t = Relu(s) },
               else_branch = b () => (float[?,?,?,?] e) { e = Neg(s) }>(big)""",
        limit=100,
    ),
]


@pytest.mark.parametrize(("body", "opset", "tensors"), CASES)
def test_operator_matches_onnxruntime(body, opset, tensors, tmp_path):
    body = f"centred = Sub(x, half)\n s = Mul(centred, six)\n {body}\n"
    options = {"opset": opset, **TENSORS, **tensors, "one_row": [1, -1]}
    features = answers(graph(body + "y = Reshape(h, one_row)", **options), PIXELS[:1]).size
    model = classifier(re.sub(r"\bh\b", "result", body) + "h = Reshape(result, one_row)", features=features, **options)

    logits, gradient = logits_and_gradient(network(imported(model, tmp_path)), PIXELS)

    expected = answers(model)
    np.testing.assert_allclose(logits, expected, atol=1e-5 * np.abs(expected).max())
    assert np.ptp(expected, axis=0).max() > 0
    assert gradient.isfinite().all()


def test_every_operator_has_a_case():
    covered = {name for one in CASES for name in re.findall(r"= (\w+)[<(]", one.values[0])}
    untested = {*OPERATORS, *RESOLVED} - covered
    assert all(name.startswith(("Random", "Bernoulli")) for name in untested)  # the importer's tests draw from these
