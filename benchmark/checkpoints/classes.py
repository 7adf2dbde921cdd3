"""The order of a model's outputs, as the setting `classes` states it. Imports no torch."""

import json
import re
import unicodedata
from collections.abc import Iterable, Sequence

from lcabench.benchmark.data.tracks import Track
from lcabench.benchmark.errors import InputError

TRACK, ASCII = "track", "ascii"
WORDS = {TRACK: TRACK, ASCII: ASCII, "alphabetical": ASCII, "sorted": ASCII}


def read_order(text: str) -> str:
    """The canonical text of an order: one of the two words, or the names."""
    if text.lower() in WORDS:
        return WORDS[text.lower()]
    if len(names := _names(text)) < 2:
        raise ValueError(f"{TRACK}, {ASCII}, or the name of every class with commas between them")
    return spell_names(names)


def spell_names(names: Sequence[str]) -> str:
    is_plain = not any(re.search(r"""^[\s'"(\[]|[\s'"]$|[,\n]""", name) for name in names)
    return ",".join(names) if is_plain else json.dumps(list(names), ensure_ascii=False)


def spell_order(classes: Sequence[str] | None) -> str:
    if classes is None:
        return TRACK
    return ASCII if list(classes) == sorted(classes) else spell_names(classes)


def classes_in(order: str, track: Track) -> tuple[str, ...] | None:
    """The track's classes in this order, or None if that is the track's own."""
    if order == TRACK:
        return None
    classes = tuple(sorted(track.classes) if order == ASCII else _matched(_names(order), track))
    return None if classes == track.classes else classes


def _names(text: str) -> list[str]:
    try:
        listed = json.loads(text) if text.startswith('["') else None
    except (ValueError, RecursionError):
        listed = None
    if listed and all(isinstance(name, str) for name in listed):
        return list(listed)
    if text[:1] + text[-1:] in ("[]", "()"):  # as Python prints them
        text = text[1:-1]
    return [name for part in re.split(r"[,\n]", text) if (name := part.strip().strip("'\""))]


def _matched(names: Sequence[str], track: Track) -> list[str]:
    """Case and separators are forgiven: UCF-101 itself writes both HandstandPushups and HandStandPushups."""

    def loosely(name: str) -> str:
        return re.sub(r"[\s_-]", "", unicodedata.normalize("NFC", name).casefold())

    known, similar = set(track.classes), {loosely(name): name for name in track.classes}
    classes = [name if name in known else similar.get(loosely(name), name) for name in names]
    if unknown := set(classes) - known:
        fault = f"names {_some(unknown)}, which {track.title} does not have"
    elif absent := known - set(classes):
        fault = f"lacks {_some(absent)}"
    elif len(classes) > len(known):
        fault = f"has {len(classes)} names for {len(known)} classes"
    else:
        return classes
    raise InputError(f"The setting classes {fault}. Name each class once, in the order of the model's outputs.")


def _some(names: Iterable[str], most: int = 3) -> str:
    listed = [repr(name[:60]) for name in sorted(names)]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if listed[most:] else "")
