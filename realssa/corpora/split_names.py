"""The names that corpora and data sets give to their splits."""

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "tr", "trainval", "pretrain", "short-pretrain"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "cv"), "val"),
    **dict.fromkeys(("test", "testing", "tt", "eval"), "test"),
}
"""What people call a split → our name for it."""
