"""Give each file its class and its split, by the class folder that it lies in or by a table."""

from dataclasses import dataclass, field
from pathlib import Path

from lcabench.benchmark.data.layouts import tables
from lcabench.benchmark.data.layouts.names import SPLIT_WORDS, role_of
from lcabench.benchmark.data.layouts.tables import FileFinder, LabelTable, TableRow
from lcabench.benchmark.data.listing import Omission, is_media, printable, visible, walk
from lcabench.benchmark.errors import InputError

MAX_FILES = 20_000_000  # in a split
MAX_DEPTH = 8  # of folders inside a class's


@dataclass
class LabelledSet:
    """The files of one split, before the classes have numbers."""

    origin: Path  # the folder or the table
    classes: list[str] = field(default_factory=list)  # in the order of the class folders; empty for a table
    files: dict[Path, str] = field(default_factory=dict)
    lost: list[Omission] = field(default_factory=list)  # these make the track partial
    ignored: list[Omission] = field(default_factory=list)


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in visible(folder) if entry.is_dir()]


def loose_files(folder: Path) -> list[Path]:
    return [Path(entry) for entry in visible(folder) if not entry.is_dir()]


def by_class_folders(folder: Path) -> LabelledSet:
    # torchvision's ImageFolder sorts the names as they are stored, and a model trained with it has that order.
    classes = [printable(name) for name in sorted(each.name for each in subfolders(folder))]
    if len(set(classes)) < len(classes):
        twice = next(name for name in classes if classes.count(name) > 1)
        raise InputError(f"Two class folders are both named {twice!r}, in different encodings. Merge them.")
    found = LabelledSet(folder, classes)
    for class_folder in subfolders(folder):
        name = printable(class_folder.name)
        for path in walk(class_folder, MAX_DEPTH):
            if path.is_dir():
                raise InputError(f"{path} lies more than {MAX_DEPTH} folders inside its class. Move its files up.")
            found.files[path] = name
            if len(found.files) > MAX_FILES:
                raise InputError(f"{folder} holds more than {MAX_FILES:,} files. Give a part of it.")
    found.ignored = [Omission(str(path), "in no class folder") for path in loose_files(folder) if is_media(path)]
    return found


class TableLabels:
    """The tables that name any of the images and videos in a folder."""

    def __init__(self, root: Path, candidates: list[Path]) -> None:
        self.root = root
        self.media = [path for path in walk(root, MAX_DEPTH) if is_media(path)] if candidates else []
        self.finder = FileFinder(root, self.media)
        self.tables = [table for path in candidates if (table := tables.read(path, self.finder))]

    def contradiction(self, folders: LabelledSet) -> LabelTable | None:
        """A table whose columns could be labels, though none of them groups the files as the class folders do."""
        for table in self.tables:
            named = [(row, self.finder.find(row.cells[table.file_column])) for row in table.rows]
            known = [(row, folders.files[path]) for row, paths in named for path in paths[:1] if path in folders.files]
            pairings = [{(row.cells.get(column), name) for row, name in known} for column in table.other_columns]
            if pairings and not any(map(_is_one_to_one, pairings)):
                return table
        return None

    def sets(self, label_column: str | None) -> dict[str | None, LabelledSet]:
        """The files by role. Those whose table, row and folder all name no split have the role None."""
        sets: dict[str | None, LabelledSet] = {}
        for table in self.tables:
            column = table.label_column(label_column)
            for row in table.rows:
                self._place(table, row, column, sets)
        listed = {path for each in sets.values() for path in each.files}
        listed |= {Path(omission.path) for each in sets.values() for omission in each.lost}
        for path in self.media:
            if path in listed:
                continue
            if owner := sets.get(role := self._role_of(path)):
                owner.lost.append(Omission(str(path), "unlabelled: no table names it"))
            elif role is None:
                for each in sets.values():
                    each.ignored.append(Omission(str(path), "in no split"))
        if self.tables and not any(each.files for each in sets.values()):
            raise InputError(f"{self.tables[0].path} names files, but gives none a label. Fill in a column `label`.")
        for each in sets.values():
            each.files = dict(sorted(each.files.items(), key=lambda item: printable(str(item[0]))))
        return {role: each for role, each in sets.items() if each.files}

    def _place(self, table: LabelTable, row: TableRow, column: int | None, sets: dict[str | None, LabelledSet]) -> None:
        cell, place = row.cells[table.file_column], f"Line {row.line} of {table.path}"
        role = role_of(table.path.stem) or self._role_of(table.path)
        if table.split_column is not None:
            role = role_of(row.cells.get(table.split_column, ""))
        if role not in SPLIT_WORDS and (role or table.split_column is not None):
            raise InputError(f"{place} belongs to no clear split. Give it a column `split` with train, val or test.")
        paths = self.finder.find(cell)
        if len(paths) > 1:
            paths = [path for path in paths if self._role_of(path) == role] or paths
        if len(paths) > 1:
            raise InputError(f"{place} could mean {paths[0]} or {paths[1]}. Write each file's whole path.")
        role = role or self._role_of(paths[0] if paths else self.root / cell.lstrip("/"))
        found = sets.setdefault(role, LabelledSet(table.path))
        if not paths:
            found.lost.append(Omission(cell, f"missing: line {row.line} of {table.path.name} names it"))
        elif (label := self._label(paths[0], row, column)) is None:
            found.lost.append(Omission(str(paths[0]), f"unlabelled: see line {row.line} of {table.path.name}"))
        elif found.files.setdefault(paths[0], label) != label:
            raise InputError(
                f"{place} labels {cell} as {label!r}, and an earlier line as {found.files[paths[0]]!r}. "
                "Give each file one label."
            )

    def _label(self, path: Path, row: TableRow, column: int | None) -> str | None:
        if column is not None:
            label = tables.label_in(row.cells.get(column, ""))
            return label and printable(label)
        is_in_class_folder = path.parent != self.root and role_of(path.parent.name) not in SPLIT_WORDS
        return printable(path.parent.name) if is_in_class_folder or len(path.relative_to(self.root).parts) > 2 else None

    def _role_of(self, path: Path) -> str | None:
        """The role of the outermost folder around `path` that has one."""
        folders = path.relative_to(self.root).parts[:-1]
        return next((role for name in folders[:2] if (role := role_of(name)) in SPLIT_WORDS), None)


def _is_one_to_one(pairs: set[tuple[str | None, str]]) -> bool:
    return len(pairs) == len({left for left, _ in pairs}) == len({right for _, right in pairs})
