"""Finds the files that a glob or a folder stands for."""

import os
import re
from collections.abc import Collection, Sequence

from seqsmith.data import storage
from seqsmith.data.errors import InputError, warn_once
from seqsmith.data.files import STANDARD_INPUT, list_names

# Editors, spreadsheets, Spark and `datasets` leave these beside the data.
_LITTER = re.compile(r"(\.|~\$).*|_SUCCESS|Thumbs\.db|desktop\.ini|dataset_infos?\.json")
_NOTES = re.compile(r"_.*|(readme|licen[cs]e)(\..*)?", re.IGNORECASE)
_TRAINING = re.compile(r"(?<![a-z])train(ing)?(?![a-z])")
_HELD_OUT = re.compile(r"(?<![a-z])(dev|val|valid|validation|test)(?![a-z])")


def extension_of(path: str) -> str:
    """Returns the extension in lower case, and the one before `.gz` for a gzipped file."""
    return os.path.splitext(path.lower().removesuffix(".gz"))[1]


def is_glob(location: str) -> bool:
    """Returns whether `location` is a pattern. The name of an existing file never is."""
    return bool(storage.WILDCARD.search(location)) and not storage.exists(location)


def matching_files(pattern: str) -> list[str]:
    """Returns the sorted files that match a glob."""
    paths = sorted(storage.glob(pattern))
    paths = [x for x in paths if not (_is_named(x, _LITTER) or storage.is_folder(x))]
    if not paths:
        raise InputError(f"No file matches {pattern}. Check the path.")
    return paths


def folder_files(folder: str) -> list[str]:
    """Returns the sorted files of a folder that may hold data."""
    paths = [os.path.join(folder, name) for name in list_names(folder)]
    paths = [x for x in paths if not (_is_named(x, _LITTER) or _is_named(x, _NOTES))]
    inner = [x for x in paths if storage.is_folder(x)]
    if len(inner) == len(paths):
        fix = f"Name a folder in it, such as {inner[0]}." if inner else "Check the path."
        raise InputError(f"The folder {folder} holds no data file. {fix}")
    if inner:
        warn_once(f"The folders in {folder} are not read: {_listed(inner)}.")
    return [x for x in paths if x not in inner]


def expand(location: str, extensions: Collection[str]) -> list[str]:
    """Returns the files of a path, a glob or a folder, in the order in which they are read.

    Of a folder, only the files with one of `extensions` are taken, if it has any.
    """
    if location == "-":
        return [STANDARD_INPUT]
    if is_glob(location):
        return matching_files(location)
    if not storage.is_folder(location):
        return [location]
    paths = folder_files(location)
    chosen = [x for x in paths if extension_of(x) in extensions] or paths
    if others := [x for x in paths if x not in chosen]:
        warn_once(f"In {location}, files of another kind are not read: {_listed(others)}.")
    names = " ".join(map(os.path.basename, chosen)).lower()
    if _TRAINING.search(names) and _HELD_OUT.search(names):
        warn_once(
            f"{location} seems to hold several splits, and all are read as one: {_listed(chosen)}. "
            "To read one split, name its file, or its files with a glob."
        )
    return chosen


def _is_named(path: str, pattern: re.Pattern[str]) -> bool:
    return bool(pattern.fullmatch(os.path.basename(path)))


def _listed(paths: Sequence[str]) -> str:
    return ", ".join(map(os.path.basename, paths[:5])) + (", ..." if paths[5:] else "")
