"""How much an entry keeps of the images that its model saw."""

import base64
import io
import re

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sqlalchemy import func, select

from lcabench.benchmark.data.preparation import add_own
from lcabench.benchmark.protocols.families.pgd import PGD
from lcabench.benchmark.results import kept_images
from lcabench.benchmark.results.kept_images import KeptImage, pack_pixels
from lcabench.server.db.entries import KeptImageRow
from lcabench.server.entries import evaluations
from lcabench.server.queue import leases, worker_pool
from tests.backends import on_sqlite
from tests.media import write_image
from tests.serving import API, client_for, settle, submit


def image(cell, packed, sample=0):
    place = {name: getattr(cell, name) for name in ("family", "condition", "severity")}
    return KeptImage(**place, sample=sample, label=0, answer=1, noise_seed=0, packed=packed)


@on_sqlite
def test_large_samples_take_bounded_room_and_still_prove_each_break(service, empty_home, tmp_path, monkeypatch):
    for name in "ab":
        write_image(tmp_path / "set" / name / "0.png", np.zeros((8, 8, 3), np.uint8))
    track, admin = add_own("large", tmp_path / "set", size=512).track, client_for(service, "admin", admin=True)
    pixels = np.random.default_rng(0).random(track.shape, np.float32)
    packed, record = pack_pixels(pixels), evaluations.record_shard

    def with_kept_images(session, evaluation, job, measured, _):
        family = evaluation.plan.family(job.family)
        seen = [image(cell, packed) for cell in family.cells for _ in range(3 if family.attack else 1)]
        seen = [] if family is evaluation.plan.survey else seen
        record(session, evaluation, job, measured, seen)

    monkeypatch.setattr(evaluations, "record_shard", with_kept_images)
    submission = submit(admin, track="large")
    while lease := leases.claim(service, worker_pool.hashes_of([track])):
        settle(service, lease)
    with service.sessions() as session:
        assert session.scalar(select(func.sum(func.length(KeptImageRow.packed)))) < 45 * 2**20

    pictures = re.findall(r"image/png;base64,([^\"]+)", admin.get(f"/models/{submission}").text)
    assert [Image.open(io.BytesIO(base64.b64decode(each))).size for each in pictures] == [(192, 192)] * 31
    monkeypatch.setattr(np, "savez_compressed", np.savez)  # noise would take seconds
    evidence = np.load(io.BytesIO(admin.get(f"{API}/{submission}/adversarial.npz").content))
    assert len(set(zip(evidence["attack"], evidence["norm"], evidence["radius"], strict=True))) == 21
    assert (evidence["pixels"] == pixels).all()


@given(st.lists(st.lists(st.sampled_from(PGD.cells), max_size=12), max_size=4), st.integers(1, 16))
def test_in_whatever_order_breaks_arrive_each_keeps_a_picture_and_a_proof(shards, fitting):
    shape = (1, 4, 4)
    packed, kept = pack_pixels(np.full(shape, 0.3, np.float32)), []
    for cells in shards:
        kept = kept_images.to_keep([*kept, *(image(cell, packed) for cell in cells)], PGD, shape, fitting * len(packed))
    proofs = [each for each in kept if each.exact]
    for cell in {cell for cells in shards for cell in cells}:
        assert kept_images.kept_images_at(PGD, cell, kept)[0].severity == cell.severity
        assert kept_images.kept_images_at(PGD, cell, proofs)
        assert sum(each.condition == cell.condition for each in proofs) <= fitting
