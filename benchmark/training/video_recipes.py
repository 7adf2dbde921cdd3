"""The paper's action-recognition models, for any video track. Imports no torch."""

from collections.abc import Iterator
from functools import partial

from lcabench.benchmark.data.tracks import Track
from lcabench.benchmark.models.description import FeatureFrontend, LCAFrontend, VOneFrontend
from lcabench.benchmark.models.presets import describe_video_resnet
from lcabench.benchmark.training.recipe import LAMBDAS, BanditsAdversary, DictionaryRecipe, ModelRecipe, Recipe, Scale

PAPER_LCA = LCAFrontend(features=256, kernel=(5, 9, 9), stride=(1, 2, 2), tau=250)
# Fewer features are stable at larger steps, and these cover the same 2.4 time constants.
SMALL_LCA = LCAFrontend(features=16, kernel=(3, 5, 5), stride=(2, 4, 4), tau=20, iterations=48)
TRAINING_RADIUS = 13 / 255


def video_recipes(track: Track, scale: Scale, fine_tuning: bool) -> Iterator[Recipe]:
    """Pre-training and training from nothing are the same. Fine-tuning is shorter, at a tenth of the rate."""
    small = scale == "small"
    lca, learn = SMALL_LCA if small else PAPER_LCA, partial(DictionaryRecipe, track=track.name, rule="lca")
    dictionary = learn(
        name="lca-dictionary",
        title="LCA dictionary",
        layer=lca,
        updates=300 if small else 10_000,
        batch_size=4 if small else 8,
        rate=0.2 if small else 0.1,
        crop=(7, 32, 32) if small else None,
    )
    yield dictionary

    epochs, rate = (12, 0.1) if small else (200, 0.1)
    if fine_tuning:
        epochs, rate = epochs // 4, rate / 10
    if small:
        resnet = partial(describe_video_resnet, track, (8, 16, 32), (1, 1, 1), stem_kernel=(3, 7), stem_stride=(2, 4))
        recipe = partial(ModelRecipe, epochs=epochs, peak_rate=rate, batch_size=16, augmentation="shift")
    else:
        resnet = partial(describe_video_resnet, track, (64, 128, 256, 512), (3, 4, 6, 3))
        recipe = partial(ModelRecipe, epochs=epochs, peak_rate=rate, schedule="drops", one_clip_a_video=True)

    yield recipe(name="resnet50", title="ResNet50", model=resnet())
    adversary = BanditsAdversary(TRAINING_RADIUS, queries=20 if small else 200)
    yield recipe(name="resnet50-at", title="ResNet50-AT", model=resnet(), adversary=adversary, augmentation="crop")
    yield recipe(name="resnet50-2plus1d", title="(2+1)D-ResNet50", model=resnet(factored=True))
    for lambda_ in LAMBDAS:
        model = resnet(lca.model_copy(update={"lambda_": lambda_}))
        yield recipe(name=f"lcanet-{lambda_}", title=f"LCANet {lambda_}", model=model, dictionary=dictionary)
    features = FeatureFrontend(rule="lca", features=lca.features, kernel=lca.kernel, stride=lca.stride)
    yield recipe(name="lcanet-f", title="LCANet-F", model=resnet(features), dictionary=dictionary)
    cells = 8 if small else 256
    v1 = VOneFrontend(simple=cells, complex=cells, kernel=11, stride=4 if small else 2)
    yield recipe(name="vonenet", title="VOneNet", model=resnet(v1, factored=True))
