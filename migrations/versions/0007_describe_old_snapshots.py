"""Write into each snapshot the protocol hash, the columns and the wording that its page has had so far"""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

# The protocol as it was when these snapshots were taken.
TITLES = {
    "overall": "Overall",
    "clean": "Clean",
    "video": "Clean, by video",
    "corruption": "Corruptions",
    "cifar10c": "CIFAR-10-C",
    "pgd": "PGD",
    "bandits": "Bandits",
    "audit": "Audit",
}
SCORED = ("corruption", "cifar10c", "pgd", "bandits")
AUDIT_SETTINGS = {"apgd_steps": 100, "targets": 9, "square_queries": 5000, "gradient_rounds": 2, "paper_exact": False}
PGD_SETTINGS = {"steps": 64, "step_fraction": 0.03125, "logit_spread": 8, "gradient_passes": 10, "paper_exact": False}
RADII = {"linf": [level / 255 for level in (0.5, 1, 2, 4, 8)], "l2": [0.125, 0.25, 0.5, 1.0]}
REVISION = 1
DIGESTS = {
    "cifar10": "8e2eb146ae340b09e24670f29cabc6326dba54da8789dab6768acf480273f65b",
    "digits": "8a8aa883e8297fa13856b079b446e7d0ebd4fa76d08461be2a3dab8f4118cc5f",
}

snapshots = sa.table("snapshots", sa.column("id"), sa.column("board", sa.JSON()))


def upgrade() -> None:
    connection = op.get_bind()
    entry_ids: dict[str, str] = dict(connection.execute(sa.text("SELECT id, entry_id FROM evaluations")).all())
    for snapshot_id in connection.scalars(sa.select(snapshots.c.id)).all():
        this = snapshots.c.id == snapshot_id
        board = connection.execute(sa.select(snapshots.c.board).where(this)).scalar_one()
        board["entries"] = [row | {"entry_id": entry_ids.get(row["id"], row["id"])} for row in board["entries"]]
        connection.execute(snapshots.update().where(this).values(board=board | _description(board["plan"])))


def _description(plan: dict[str, Any]) -> dict[str, Any]:
    dataset = plan.get("dataset")
    video = len(dataset["shape"]) == 4 if dataset else plan["track"] not in DIGESTS
    columns = {name: title for name, title in TITLES.items() if name in ("overall", "audit", *plan["hashes"])}
    if plan["cifar10c"] == "regenerated":
        columns["cifar10c"] += " (regenerated)"
    return {
        "protocol": "lcanets",
        "protocol_hash": _protocol_hash(plan, video),
        "estimand": f"Each figure is the accuracy in percent on {plan['samples']:,} {'clips' if video else 'samples'} "
        f"for each of {len(plan['seeds'])} seeds.",
        "columns": columns,
        "overall_of": [TITLES[name] for name in SCORED if name in columns],
    }


def _protocol_hash(plan: dict[str, Any], video: bool) -> str:
    hashes, dataset = plan["hashes"], plan.get("dataset")
    not_installed = hashlib.sha256(plan["track"].encode()).hexdigest()
    data = dataset["digest"] if dataset else DIGESTS.get(plan["track"], not_installed)
    pgd = _hash([_cells("pgd", RADII), PGD_SETTINGS, REVISION, data])  # in both norms, even on video
    audit = _hash(
        [_cells("audit", ["linf"] if video else RADII), AUDIT_SETTINGS, REVISION, data, pgd, hashes["bandits"]]
    )
    return _hash(hashes | {"audit": audit})


def _cells(family: str, norms: Iterable[str]) -> list[tuple[str, str, int, float]]:
    return [(family, norm, severity, radius) for norm in norms for severity, radius in enumerate(RADII[norm], start=1)]


def _hash(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
