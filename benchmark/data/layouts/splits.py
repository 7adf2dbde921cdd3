"""Work out which of a folder's files are the test set and which the training set, or say why that is unclear."""

from pathlib import Path

from lcabench.benchmark.data.layouts.labels import (
    MAX_DEPTH,
    LabelledSet,
    TableLabels,
    by_class_folders,
    loose_files,
    subfolders,
)
from lcabench.benchmark.data.layouts.names import CONTAINER_NAMES, PLAIN_NAMES, SPLIT_WORDS, TEST_ROLES, role_of
from lcabench.benchmark.data.listing import is_media, walk
from lcabench.benchmark.data.source import AddOptions
from lcabench.benchmark.data.tracks import Split
from lcabench.benchmark.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv")
LIST_WORDS = ("label", "annotation")  # a .txt file counts as a table if its name has one, or names a split
UNREAD_SUFFIXES = (".json", ".jsonl", ".mat", ".xls", ".xlsx", ".ods", ".parquet")
AS_CLASSES = "If the subfolders really are the classes, pass --as-classes."


def find(folder: Path, options: AddOptions) -> dict[Split, LabelledSet]:
    if options.as_classes:
        return {"test": by_class_folders(folder)}
    root, content = folder, _unwrapped(folder)
    if not options.label_column and (split_folders := _split_folders(content)):
        return _from_split_folders(root, split_folders, options)
    candidates = _table_candidates(root, content)
    labels = TableLabels(root, candidates)
    has_class_folders = len(_filled(content)) > 1 and not options.label_column
    is_divided = any(table.split_column is not None or role_of(table.path.stem) for table in labels.tables)
    if labels.tables and (is_divided or not has_class_folders):
        return _chosen(labels.sets(options.label_column), {}, root)
    if options.label_column:
        raise InputError(f"--label-column needs a CSV in {root} that names its images or videos, and there is none.")
    if candidates and not has_class_folders:
        raise InputError(
            f"{root} has no class folders, and {candidates[0]} names none of its images or videos. "
            "Give the table a column with their names, and one with their labels."
        )
    found = by_class_folders(content)
    if table := labels.contradiction(found):
        raise InputError(
            f"{table.path} and the subfolders of {content} group the files differently. To take the labels from the "
            f"table, pass --label-column. {AS_CLASSES}"
        )
    _refuse_doubtful_classes(root, content)
    return {"test": found}


def _from_split_folders(root: Path, folders: list[Path], options: AddOptions) -> dict[Split, LabelledSet]:
    by_role: dict[str, Path] = {}
    for folder in sorted(folders, key=lambda folder: (not _has_classes(folder), _rank(folder))):
        role = role_of(folder.name) or ""
        first = by_role.setdefault(role, folder)
        is_rival = first != folder and _has_classes(folder) and first.name.lower() not in PLAIN_NAMES
        if is_rival and role != "unlabelled":
            raise InputError(f"Both {first} and {folder} could be the {role} set. Name one of them {role}.")
    with_classes = {role: folder for role, folder in by_role.items() if _has_classes(folder)}
    tests = sorted((folder for role, folder in with_classes.items() if role in TEST_ROLES), key=_rank)
    sets: dict[str | None, LabelledSet] = {}
    if not tests or ("train" in by_role and "train" not in with_classes):
        sets = TableLabels(root, _table_candidates(root, folders[0].parent)).sets(options.label_column)
    if "train" in with_classes:
        sets["train"] = _classes_of(with_classes["train"])
    if tests:
        sets["test"] = _classes_of(tests[0])
    return _chosen(sets, by_role, root)


def _classes_of(split: Path) -> LabelledSet:
    _refuse_containers(inside := _inside(split), "Sort the files into a folder for each class.")
    return by_class_folders(inside)


def _chosen(sets: dict[str | None, LabelledSet], folders: dict[str, Path], root: Path) -> dict[Split, LabelledSet]:
    test = next((sets[role] for role in (*TEST_ROLES, None) if role in sets), None)
    train = sets.get("train")
    unlabelled = next((folders[role] for role in TEST_ROLES if role in folders and _has_media(folders[role])), None)
    if not test and (unlabelled or not train):
        raise InputError(
            f"The files in {unlabelled or root} have no labels. Sort them into a folder for each class, or add a CSV "
            f"with the columns file and label. If they have none, move them out of {root}."
            + ("" if train else f" {AS_CLASSES}")
        )
    if test and train and (both := next((path for path in test.files if path in train.files), None)):
        raise InputError(f"{both} is listed in both the test set and the training set. Keep it in one.")
    chosen: dict[Split, LabelledSet | None] = {"test": test, "train": train}
    return {split: each for split, each in chosen.items() if each}


def _split_folders(folder: Path) -> list[Path]:
    """The subfolders that are splits. A class may also be called `train` or `test_tube`."""
    named = [each for each in subfolders(folder) if role_of(each.name) in SPLIT_WORDS]
    nested = [each for each in named if subfolders(each)]
    others = [each for each in _filled(folder) if each not in named]
    roles = {role_of(each.name) for each in named}
    is_pair = "train" in roles and not roles.isdisjoint(TEST_ROLES)
    is_plain_split = any(
        each.name.lower() in PLAIN_NAMES and (role_of(each.name) != "train" or len(subfolders(each)) > len(others))
        for each in nested
    )
    return named if not others or (nested and is_pair) or is_plain_split else []


def _refuse_doubtful_classes(root: Path, folder: Path) -> None:
    classes = _filled(folder)
    if not classes and _has_media(folder):
        raise InputError(
            f"The files in {folder} have no labels. Sort them into a folder for each class, or add a CSV with the "
            "columns file and label."
        )
    if len(classes) < len(subfolders(folder)) and len(classes) == 1:
        raise InputError(f"Only {classes[0]} holds images or videos, and no table gives their labels. {AS_CLASSES}")
    _refuse_containers(folder, f"Give the folder that holds the classes. {AS_CLASSES}")
    inner = [{each.name for each in _filled(outer)} for outer in classes if not any(map(is_media, loose_files(outer)))]
    if len(inner) > 1 and len(repeated := sorted(inner[0] & inner[1])) > 1:
        raise InputError(
            f"Several subfolders of {folder} hold the same folders, such as {repeated[0]} and {repeated[1]}, so it is "
            f"unclear which level has the classes. Arrange it as train/CLASS and test/CLASS. {AS_CLASSES}"
        )
    if root != folder:
        for path in _files_near(root, folder):
            if path.suffix.lower() in (".txt", *UNREAD_SUFFIXES) and role_of(path.stem) and path.parent != folder:
                raise InputError(
                    f"{path} seems to divide the files into splits, in a form that cannot be read. Add a CSV with "
                    f"the columns file, label and split. To test on all of them, give {folder}."
                )


def _refuse_containers(folder: Path, advice: str) -> None:
    for each in _filled(folder):
        if each.name.lower() in CONTAINER_NAMES:
            raise InputError(f"{each} does not look like a class. {advice}")


def _unwrapped(folder: Path) -> Path:
    """Go down through folders that only wrap the dataset, as an unpacked archive or an `images/` does."""
    for _ in range(MAX_DEPTH):
        inside = _filled(folder)
        if len(inside) != 1 or not _filled(inside[0]):
            break
        if role_of(inside[0].name) in SPLIT_WORDS and not _split_folders(inside[0]):
            break
        folder = inside[0]
    return folder


def _inside(split: Path) -> Path:
    """Go down to the classes, as in `seg_train/seg_train/` or `val/images/`."""
    inside = _filled(split)
    if len(inside) == 1 and inside[0].name.lower() in (split.name.lower(), *SPLIT_WORDS, *CONTAINER_NAMES):
        return inside[0]
    return split


def _has_classes(split: Path) -> bool:
    return bool(subfolders(_inside(split)))


def _rank(split: Path) -> tuple[int, int]:
    name = split.name.lower()
    plain = PLAIN_NAMES.index(name) if name in PLAIN_NAMES else len(PLAIN_NAMES)
    return plain, list(SPLIT_WORDS).index(role_of(split.name) or "unlabelled")


def _table_candidates(root: Path, content: Path) -> list[Path]:
    def is_candidate(path: Path) -> bool:
        name, suffix = path.stem.lower(), path.suffix.lower()
        is_list = role_of(path.stem) in SPLIT_WORDS or any(word in name for word in LIST_WORDS)
        is_table = suffix in TABLE_SUFFIXES or (suffix == ".txt" and is_list)
        return is_table and "submission" not in name and path.is_file()  # a sample submission's labels are made up

    return list(filter(is_candidate, _files_near(root, content)))


def _files_near(root: Path, content: Path) -> list[Path]:
    """The files from `root` down to `content`, and in the folders beside them that are not classes."""
    levels = [content, *(parent for parent in content.parents if parent.is_relative_to(root))]
    beside = [each for level in levels for each in subfolders(level) if each not in levels]
    has_one_folder = len(_filled(content)) == 1
    kept = [each for each in beside if role_of(each.name) or has_one_folder or not _has_media(each)]
    return [path for folder in levels + kept for path in loose_files(folder)]


def _filled(folder: Path) -> list[Path]:
    return [each for each in subfolders(folder) if _has_media(each)]


def _has_media(folder: Path) -> bool:
    return any(is_media(path) or path.is_dir() for path in walk(folder, MAX_DEPTH))
