"""What the names of folders and files say about the split that they hold."""

import re

# The words that name a split, from the best choice of a test set to the training set.
SPLIT_WORDS = {
    "test": ("test", "testing"),
    "eval": ("eval", "evaluation", "holdout"),
    "val": ("val", "valid", "validation"),
    "dev": ("dev", "development"),
    "train": ("train", "training", "trainval"),
    "unlabelled": ("pred", "predict", "prediction", "unlabeled", "unlabelled"),
}
TEST_ROLES = ("test", "eval", "val", "dev")
# When several folders could be the test set, one with a name from this list comes first.
PLAIN_NAMES = ("test", "testing", "val", "valid", "validation", "train", "training")
CONTAINER_NAMES = ("images", "imgs", "img", "jpegimages", "videos")


def role_of(name: str) -> str | None:
    """The key of `SPLIT_WORDS` for a name such as `seg_train`, `TestImages`, `valset` or `val2017`."""
    words = {re.sub("(set|data)$", "", word.lower()) for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
    roles = [role for role, known in SPLIT_WORDS.items() if words.intersection(known)]
    if len(roles) > 1:
        return "train" if roles == ["val", "train"] else "mixed"
    return roles[0] if roles else None
