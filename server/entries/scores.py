"""A complete evaluation's scores, as the rows that boards read."""

from sqlalchemy import ColumnElement, delete, select, update
from sqlalchemy.orm import Session

from lcabench.benchmark.protocols.protocol import OVERALL
from lcabench.benchmark.results.measurements import Measurements
from lcabench.server.db.base import now
from lcabench.server.db.entries import Entry, Evaluation, ScoreRow


def board_key(track: str, profile: str, protocol_hash: str | None) -> str:
    return f"{track} {profile} {protocol_hash}"


def overall() -> ColumnElement[float]:
    """For a query of evaluations: each one's overall score, or null."""
    return select(ScoreRow.accuracy).filter_by(evaluation_id=Evaluation.id, name=OVERALL).scalar_subquery()


def rank(session: Session, evaluation: Evaluation, complete: Measurements) -> None:
    ranked_at = evaluation.ranked_at or now()
    unrank(session, evaluation)
    if not (summary := complete.summary()).overall:
        return
    evaluation.ranked_at, evaluation.audited = ranked_at, complete.plan.audit
    evaluation.packed_overall = complete.by_score[OVERALL].pack()
    board = _board_of(evaluation)
    session.add_all(
        ScoreRow(evaluation_id=evaluation.id, name=name, board=board, accuracy=estimate.accuracy, estimate=estimate)
        for name, estimate in {OVERALL: summary.overall, **summary.families}.items()
    )


def unrank(session: Session, evaluation: Evaluation) -> None:
    evaluation.ranked_at = evaluation.audited = evaluation.packed_overall = None
    session.execute(delete(ScoreRow).filter_by(evaluation_id=evaluation.id))


def follow_visibility(session: Session, entry: Entry) -> None:
    """Put all of a locked entry's scores on their boards if it is public, and take them off if it is not."""
    for evaluation in entry.evaluations:
        session.execute(update(ScoreRow).filter_by(evaluation_id=evaluation.id).values(board=_board_of(evaluation)))


def _board_of(evaluation: Evaluation) -> str | None:
    entry = evaluation.entry
    return board_key(entry.track, evaluation.profile, evaluation.protocol_hash) if entry.public else None
