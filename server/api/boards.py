"""Routes that rank and compare."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel

from lcabench.benchmark.protocols.registry import DEFAULT_PROTOCOL, get_protocol
from lcabench.server.api.dependencies import Database, Member, Visitor
from lcabench.server.api.downloads import CSV, TEX, attachment, gives
from lcabench.server.boards import comparisons, exports, snapshots
from lcabench.server.boards.leaderboard import Leaderboard, PagedSelection, Selection, leaderboard
from lcabench.server.boards.protocols import ProtocolDocument, describe
from lcabench.server.fields import ProfileName, ProtocolName, TrackName

router = APIRouter(tags=["Leaderboards"])


class BoardChoice(BaseModel):
    protocol: ProtocolName = DEFAULT_PROTOCOL.name
    track: TrackName
    profile: ProfileName


@router.get("/leaderboard")
def get_leaderboard(selection: Annotated[PagedSelection, Query()], session: Database) -> Leaderboard:
    return leaderboard(session, selection, selection.limit, selection.offset)


@router.get("/leaderboard.csv", response_class=Response, responses=gives(CSV))
def leaderboard_as_csv(selection: Annotated[Selection, Query()], session: Database) -> Response:
    table = exports.board_csv(leaderboard(session, selection))
    return attachment(table, CSV, f"{_file_stem(selection)}.csv")


@router.get("/leaderboard.tex", response_class=Response, responses=gives(TEX))
def leaderboard_as_latex(selection: Annotated[Selection, Query()], session: Database) -> Response:
    table = exports.board_latex(leaderboard(session, selection))
    return attachment(table, TEX, f"{_file_stem(selection)}.tex")


@router.post("/snapshots", status_code=201)
def take_snapshot(board: BoardChoice, session: Database, _: Member) -> snapshots.DatedBoard:
    """Keep the board as it stands, at an address that a paper can cite."""
    return snapshots.take(session, Selection(**board.model_dump()))


@router.get("/snapshots/{id}")
def get_snapshot(id: str, session: Database) -> snapshots.DatedBoard:
    return snapshots.get(session, id)


@router.delete("/snapshots/{id}/entries/{entry_id}", status_code=204)
def withdraw_row(id: str, entry_id: str, session: Database, member: Member, everywhere: bool = False) -> None:
    """Erase an entry's row for good, and leave a mark. With `everywhere`, the entry leaves every snapshot."""
    snapshots.withdraw(session, id, entry_id, member, everywhere=everywhere)
    session.commit()


@router.get("/account/snapshots")
def list_own_rows(session: Database, member: Member) -> list[snapshots.Appearance]:
    """Where snapshots show your entries, including those that you have since deleted or made private."""
    return snapshots.appearances(session, member)


@router.get("/compare")
def compare(id: Annotated[list[str], Query()], session: Database, visitor: Visitor) -> list[comparisons.Compared]:
    """Repeat `id` for each model. Differences are paired, and taken against the first."""
    return comparisons.compare(comparisons.choose(session, id, visitor))


@router.get("/protocol", name="get_protocol")
def protocol_document(protocol: ProtocolName = DEFAULT_PROTOCOL.name) -> ProtocolDocument:
    return describe(get_protocol(protocol))


def _file_stem(selection: Selection) -> str:
    benchmark = "lcabench" if selection.protocol == DEFAULT_PROTOCOL.name else f"lcabench-{selection.protocol}"
    return f"{benchmark}-{selection.track}-{selection.profile}"
