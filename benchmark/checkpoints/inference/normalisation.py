"""Settling mean and std for a network whose first layer is a convolution."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from lcabench.benchmark.checkpoints.formats.stored import ModelFile
from lcabench.benchmark.checkpoints.inference.constants import DEEPMIND, Constants, FirstLayer, Fit, in_use
from lcabench.benchmark.checkpoints.inference.fingerprint import is_blank, recorded
from lcabench.benchmark.checkpoints.inference.images import AUGMENTATIONS, IMAGENET_SIDE, resized, standardised, view
from lcabench.benchmark.checkpoints.settings import CONSTANTS, apply
from lcabench.benchmark.data.datasets import Dataset
from lcabench.benchmark.data.tracks import Track
from lcabench.benchmark.errors import InputError
from lcabench.benchmark.models.description import ConvNet, ResNet
from lcabench.benchmark.models.network import skeleton

EXACT = 0.03  # the misfit that sampling alone leaves
MOST_TAPS = {4: 15 * 15, 5: 7 * 7 * 7}  # by the kernel's rank; the patches' covariance grows with their square


@dataclass(frozen=True)
class FoundConstants:
    fit: Fit | None = None  # of the constants that training seems to have used, which declared ones need not be
    is_clear: bool = False  # whether the first batch-norm singles out one set
    inferred: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def settle_constants(model: ModelFile, dataset: Dataset, settings: Mapping[str, str]) -> FoundConstants:
    declared = apply(model.description, settings)
    given = Constants(declared.mean, declared.std)
    wanted = [key for key in CONSTANTS if key in model.undecided and key not in settings]
    if (first := _first_layer(model, dataset, declared.resize)) is None:
        if wanted:
            raise ask_for_constants("its batch-norm statistics do not tell")
        return FoundConstants()
    standing = first.contenders(in_use(dataset.track))
    if len(standing) != 1 or standing[0].misfit > EXACT:
        sets = [given, *in_use(dataset.track)]
        if "frontend" not in settings:
            _ask_about_standardisation(first, sets)
        if "claimed_accuracy" not in settings:
            _refuse_bgr(first, sets)
            if "resize" not in settings:
                _ask_about_size(first, sets, dataset.track)
    if not wanted:
        return _confirm(first.best([given]), standing, by_user=any(key in settings for key in CONSTANTS))
    if len(standing) != 1:
        options = " or ".join(str(fit.constants) for fit in standing[:3])
        raise ask_for_constants(f"its statistics fit {options}" if standing else "its statistics fit no usual set")
    found = standing[0].constants
    if not found.resembles(replace(given, **{key: getattr(found, key) for key in wanted})):
        raise InputError(f"Set {wanted[0]} as well: the statistics suggest {found}, which is not what was declared.")
    if found.resembles(DEEPMIND) and isinstance(declared.backbone, ResNet) and declared.backbone.padding == "end":
        found = DEEPMIND  # the same to the fingerprint, and what code with this padding uses
    return FoundConstants(standing[0], is_clear=True, inferred={key: found.settings[key] for key in wanted})


def ask_for_constants(reason: str) -> InputError:
    return InputError(
        f"The file does not record how its input is normalised, and {reason}. Set mean and std to the constants "
        "of training, or mean=0 and std=1 if the model takes [0, 1] pixels as they are."
    )


def _confirm(given: Fit, standing: list[Fit], by_user: bool) -> FoundConstants:
    if len(standing) != 1 or not standing[0].beats(given) or standing[0].constants.resembles(given.constants):
        return FoundConstants(given if given.is_near else None, is_clear=len(standing) == 1)
    doubt = f"The batch-norm statistics suggest {standing[0].constants}, not {given.constants}"
    if not by_user:
        raise InputError(f"{doubt} as stored in the file. Set mean and std to all that is applied to [0, 1] pixels.")
    return FoundConstants(standing[0], is_clear=True, warnings=[f"{doubt} as declared."])


def _ask_about_standardisation(first: FirstLayer, sets: list[Constants]) -> None:
    """Standardisation leaves no keys, and would pass for a smaller std."""
    none = Constants((0.0,) * len(sets[0].mean), (1.0,) * len(sets[0].mean))
    fits = {
        over: replace(first, views=[standardised(x, over) for x in first.views[:2]]).best([none])
        for over in ("channel", "sample")
    }
    over = min(fits, key=lambda over: fits[over].misfit)
    if fits[over].is_near and _displaces(fits[over], first.best(sets)):
        raise InputError(
            f"The batch-norm statistics show that this model standardises each {over} of its input. Set "
            f"frontend=standardize and frontend.standardize={over}. If it does not, set frontend=none."
        )


def _displaces(fit: Fit, own: Fit) -> bool:
    halves_the_misfit = fit.is_near and 2 * fit.misfit < own.misfit
    return halves_the_misfit or fit.beats(own)


def _refuse_bgr(first: FirstLayer, sets: list[Constants]) -> None:
    """It would otherwise pass for other constants."""
    if first.weight.shape[1] > 1 and _displaces(
        replace(first, weight=first.weight.flip(1)).best(sets), first.best(sets)
    ):
        raise InputError(
            "The batch-norm statistics show that this model takes BGR images. Put that step inside the module, and "
            "upload ONNX: `lcabench.export_model(model, 'model.onnx')`. If it does not, set claimed_accuracy."
        )


def _ask_about_size(first: FirstLayer, sets: list[Constants], track: Track) -> None:
    """An enlarged input would otherwise pass for other constants or strides."""
    own = track.shape[-1]
    sides = [2 * own, 4 * own, *([IMAGENET_SIDE] if 4 * own < IMAGENET_SIDE and first.stride[-1] > 1 else [])]
    fits = {side: replace(first, views=[resized(x, side) for x in first.views[:2]]).best(sets) for side in sides}
    side = min(fits, key=lambda side: fits[side].misfit)
    if not _displaces(fits[side], first.best(sets)):
        return
    if track.video:
        advice = "Put that step inside the module, and upload ONNX. If it does not, set claimed_accuracy to confirm."
    else:
        advice = f"Set resize to the size that it was trained at, perhaps {side}. If it does not, set resize=none."
    raise InputError(f"The batch-norm statistics show that this model enlarges its input. {advice}")


def _first_layer(model: ModelFile, dataset: Dataset, side: int | None) -> FirstLayer | None:
    net = model.description.backbone
    if not isinstance(net, ConvNet) or not net.stem or is_blank(model.weights):
        return None
    is_factored = bool(net.stem[0].inner)
    path = f"backbone.stem.conv0{'_space' * is_factored}"
    weight, bias = model.weights[f"{path}.weight"], model.weights.get(f"{path}.bias")
    pool_comes_first = net.stem_pool != "none" and not (net.stem_norm or is_factored or net.stem[1:])
    if pool_comes_first or weight[0, 0].numel() > MOST_TAPS[weight.ndim]:
        return None
    in_time = [1 if is_factored else net.time.stem_stride] if net.time else []
    statistics = recorded(model.weights)
    first = next(statistics[path] for path, _ in skeleton(model.description).named_modules() if path in statistics)
    views = [view(dataset, each) for each in AUGMENTATIONS]
    return FirstLayer(
        weight,
        bias,
        (*in_time, net.stem_stride, net.stem_stride),
        first,
        [resized(x, side) for x in views] if side else views,
    )
