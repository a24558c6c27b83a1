"""Applies rules that rename a checkpoint's tensors, and suggests one where the names support it."""

import collections
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

from seqsmith.data.errors import InputError
from seqsmith.model_fns.core.weights import matching_names

Shapes = Mapping[str, Sequence[int]]
_RULES_TRIED = 20
_SYNONYMS = {"gamma": "scale", "beta": "bias", "offset": "bias", "weight": "kernel"}


def apply_renames(names: Iterable[str], rules: Sequence[str]) -> dict[str, str]:
    """Applies the rules, and maps each resulting name to the name in the checkpoint."""
    origins = {name: name for name in names}
    for rule in rules:
        pattern, arrow, replacement = rule.partition("=>")
        if not arrow:
            raise InputError(f"warm_start.rename: write {rule!r} as REGEX=>REPLACEMENT.")
        matching_names([pattern], origins, "warm_start.rename")
        before, origins = origins, {}
        for name, origin in before.items():
            try:
                renamed = re.sub(pattern, replacement, name)
            except (re.error, IndexError) as error:
                raise InputError(f"warm_start.rename: {rule!r} is not valid ({error}).") from None
            if origins.setdefault(renamed, origin) != origin:
                raise InputError(
                    f"warm_start.rename: {rule!r} gives both {origins[renamed]} and {origin} "
                    f"the name {renamed}. Narrow it."
                )
    return origins


def suggest_rule(missing: Shapes, unused: Shapes, loaded: Shapes) -> tuple[str, set[str]] | None:
    """Returns the rule that finds most of the missing variables, and those variables.

    Most tensors of a Transformer share a few shapes, so equal shapes prove nothing. A rule must
    pair names that are alike, or else make the checkpoint and the model correspond exactly.
    """
    votes: collections.Counter[str] = collections.Counter()
    for name, shape in missing.items():
        for other in (other for other in unused if unused[other] == shape):
            votes.update(_rules_between(other, name))
    stored, wanted = {**unused, **loaded}, {**missing, **loaded}
    suggestion, most = None, len(loaded)
    for rule in sorted((rule for rule, _ in votes.most_common(_RULES_TRIED)), key=len):
        try:
            origins = apply_renames(stored, [rule])
        except InputError:
            continue
        pairs = {new: old for new, old in origins.items() if wanted.get(new) == stored[old]}
        found = pairs.keys() & missing.keys()
        is_exact = len(found) > 1 and len(pairs) == len(stored) == len(wanted)
        if len(pairs) > most and (is_exact or all(_are_alike(pairs[x], x) for x in found)):
            suggestion, most = (rule, found), len(pairs)
    return suggestion


def _are_alike(one: str, other: str) -> bool:
    """Returns whether two names differ only in their spelling, or in their outermost scopes."""
    shorter, longer = sorted((_plain_parts(one), _plain_parts(other)), key=len)
    if longer[-len(shorter) :] == shorter:
        return True
    # A last part such as `kernel` is too common to identify a weight by itself.
    return len(shorter) > 2 and shorter[1:] == longer[1:]


def _plain_parts(name: str) -> list[str]:
    parts = re.sub(r"[_-]", "", name.casefold()).split("/")
    return [_SYNONYMS.get(part, part) for part in parts]


def common_prefix_length(*sequences: Sequence[str]) -> int:
    columns = zip(*sequences, strict=False)
    return sum(1 for _ in itertools.takewhile(lambda items: len(set(items)) == 1, columns))


def _rules_between(old: str, new: str) -> list[str]:
    """Returns rename rules, wide and narrow, that swap the scopes in which two names differ."""
    a, b = old.split("/"), new.split("/")
    tail = common_prefix_length(a[::-1], b[::-1])
    head = common_prefix_length(a[: len(a) - tail], b[: len(b) - tail])
    if not tail:
        return [f"/{re.escape('/'.join(a[head:]))}$=>/{'/'.join(b[head:])}"] if head else []
    rules = []
    for kept in {tail, max(tail - 1, 1)}:
        was, becomes = ("".join(f"{scope}/" for scope in x[head:-kept]) for x in (a, b))
        rules.append(f"/{re.escape(was)}=>/{becomes}" if head else f"^{re.escape(was)}=>{becomes}")
    return rules
