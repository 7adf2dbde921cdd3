"""Who may see an entry, and who may change it. Every route finds its entries here."""

from sqlalchemy import ColumnElement, or_, select
from sqlalchemy.orm import Session

from lcabench.benchmark.data.tracks import SHOWN_TO_ALL
from lcabench.server.db.accounts import User
from lcabench.server.db.entries import Entry, Evaluation
from lcabench.server.errors import ForbiddenError, NotFoundError
from lcabench.server.settings import Settings


def visible_to(user: User | None) -> ColumnElement[bool]:
    return or_(Entry.public, Entry.owner_id == user.id) if user else Entry.public.expression


def may_change(user: User | None, entry: Entry) -> bool:
    return user is not None and user.id == entry.owner_id


def may_manage(user: User | None, entry: Entry) -> bool:
    """To stop, restart or delete. An administrator can, but sees no more than any other user does."""
    return may_change(user, entry) or (user is not None and user.admin)


def may_see_weights(user: User | None, entry: Entry) -> bool:
    return entry.share_weights or may_change(user, entry)


def may_see_samples(user: User | None, entry: Entry, settings: Settings) -> bool:
    """Pictures of test samples. An own track's belong to whoever runs the service, not to whoever submits a model."""
    return entry.track in (*SHOWN_TO_ALL, *settings.shown_tracks) or (user is not None and user.admin)


def require_admin(user: User) -> None:
    if not user.admin:
        raise ForbiddenError("Only an administrator can do that.")


def get_visible(session: Session, evaluation_id: str, user: User | None) -> Evaluation:
    evaluation_id = evaluation_id.strip().lower()
    wanted = select(Evaluation).join(Entry).where(Evaluation.id == evaluation_id, visible_to(user))
    if evaluation_id.isalnum() and (evaluation := session.scalar(wanted)):
        return evaluation
    raise NotFoundError("There is no such submission, or it is private.")


def get_managed(session: Session, evaluation_id: str, user: User) -> Evaluation:
    evaluation = get_visible(session, evaluation_id, user)
    if may_manage(user, evaluation.entry):
        return evaluation
    raise ForbiddenError("Only a submission's owner, or an administrator, can do that.")


def get_owned(session: Session, evaluation_id: str, user: User) -> Evaluation:
    evaluation = get_visible(session, evaluation_id, user)
    if may_change(user, evaluation.entry):
        return evaluation
    raise ForbiddenError("Only a submission's owner can do that.")
