"""The audit beside AutoAttack, on an adversarially trained network: `python -m tests.speed.audit`."""

import sys
from functools import partial

import torch

from lcabench.benchmark.attacks.audit import audit
from lcabench.benchmark.attacks.classifier import Batch
from lcabench.benchmark.attacks.norms import Budget
from lcabench.benchmark.checkpoints.loading import load_model
from lcabench.benchmark.protocols.families.pgd import PGD
from tests.speed.attacks import MEAN, STD, ResNet2B
from tests.speed.harness import Case, Run, report
from tests.speed.workload import Workload, checkpoint

SAMPLES = 100


def cases():
    if (path := checkpoint("vnncomp_resnet2b.onnx")) and (twin := checkpoint("vnncomp_resnet2b.pth")):
        work = Workload(load_model(path, settings={"mean": MEAN, "std": STD}), SAMPLES)
        for cell in (PGD.cells[2], PGD.cells[7]):
            title = f"Audit of ResNet-2B, {cell.condition} {cell.value:.3g}"
            peer = Run(partial(autoattack, ResNet2B(twin), work, cell), SAMPLES, agrees=partial(no_weaker, title))
            yield Case(title, Run(partial(ours, work, cell), SAMPLES), {"AutoAttack": lambda peer=peer: [peer]}, goal=1)


def ours(work, cell):
    batch = Batch(work.pixels, work.labels, torch.from_numpy(work.indices))
    batch = batch[work.classifier.correct(batch)]
    return int(
        work.classifier.correct(
            batch.at(audit(work.classifier, batch, Budget(cell.condition, cell.value)).pixels)
        ).sum()
    )


def autoattack(model, work, cell):
    from pyautoattack import AutoAttack

    attack = AutoAttack(model, norm={"linf": "Linf", "l2": "L2"}[cell.condition], eps=cell.value, seed=0)
    images, _ = attack.run_standard_evaluation(work.pixels, work.labels)
    return int((model(images).argmax(dim=1) == work.labels).sum())


def no_weaker(title, our_count, their_count):
    print(f"{title}: {our_count} of {SAMPLES} stand, and AutoAttack leaves {their_count}", file=sys.stderr)
    return our_count <= their_count + SAMPLES // 100


if __name__ == "__main__":
    sys.exit(report(cases()))
