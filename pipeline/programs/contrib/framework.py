"""The functions of `tf.contrib.framework` that find and restore variables."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

_keys = tf.compat.v1.GraphKeys


def get_variables(
    scope: Any = None, suffix: str | None = None, collection: str = _keys.GLOBAL_VARIABLES
) -> list[tf.Variable]:
    """Returns the variables whose names start with `scope` and end with `suffix`, two patterns."""
    pattern = getattr(scope, "name", scope) or ""
    if suffix is not None:
        pattern += f".*{suffix}" if ":" in suffix else f".*{suffix}:"
    return tf.compat.v1.get_collection(collection, pattern or None)


def get_trainable_variables(scope: Any = None, suffix: str | None = None) -> list[tf.Variable]:
    return get_variables(scope, suffix, _keys.TRAINABLE_VARIABLES)


def get_model_variables(scope: Any = None, suffix: str | None = None) -> list[tf.Variable]:
    return get_variables(scope, suffix, _keys.MODEL_VARIABLES)


def get_local_variables(scope: Any = None, suffix: str | None = None) -> list[tf.Variable]:
    return get_variables(scope, suffix, _keys.LOCAL_VARIABLES)


def get_variables_by_suffix(suffix: str, scope: Any = None) -> list[tf.Variable]:
    return get_variables(scope, suffix)


def get_variables_by_name(given_name: str, scope: Any = None) -> list[tf.Variable]:
    return filter_variables(get_variables(scope), [f"(^|/){given_name}:"])


def get_variables_to_restore(
    include: Sequence[str] | None = None, exclude: Sequence[str] | None = None
) -> list[tf.Variable]:
    """Returns the variables of the scopes in `include`, or all, without those in `exclude`."""
    if isinstance(include, str) or isinstance(exclude, str):
        raise TypeError("include and exclude are lists of scopes. Put the scope in a list.")
    unwanted = {each.name for scope in exclude or () for each in get_variables(scope)}
    scopes = [""] if include is None else include
    return [each for scope in scopes for each in get_variables(scope) if each.name not in unwanted]


def filter_variables(
    var_list: Iterable[tf.Variable],
    include_patterns: Sequence[str] | None = None,
    exclude_patterns: Sequence[str] | None = None,
    reg_search: bool = True,
) -> list[tf.Variable]:
    """Filters by name. A pattern matches anywhere, or without `reg_search` only at the start."""
    find = re.search if reg_search else re.match

    def matches(variable: tf.Variable, patterns: Sequence[str]) -> bool:
        return any(find(pattern, variable.name) for pattern in patterns)

    wanted = [""] if include_patterns is None else include_patterns
    return [v for v in var_list if matches(v, wanted) and not matches(v, exclude_patterns or ())]


def assign_from_checkpoint_fn(
    model_path: str,
    var_list: Sequence[tf.Variable] | Mapping[str, tf.Variable],
    ignore_missing_vars: bool = False,
    reshape_variables: bool = False,
) -> Callable[[Any], None] | None:
    """Returns a function that restores the variables in a session; None if none is to be found."""
    if not var_list:
        raise ValueError("var_list is empty. Pass the variables to restore.")
    if ignore_missing_vars:
        named = var_list if isinstance(var_list, Mapping) else {v.op.name: v for v in var_list}
        reader = tf.train.load_checkpoint(model_path)
        var_list = {name: each for name, each in named.items() if reader.has_tensor(name)}
        for name in sorted(named.keys() - var_list.keys()):
            tf.compat.v1.logging.warning("%s is not in the checkpoint %s.", name, model_path)
        if not var_list:
            return None
    saver = tf.compat.v1.train.Saver(var_list, reshape=reshape_variables)
    return lambda session: saver.restore(session, model_path)


def get_name_scope() -> str:
    return tf.compat.v1.get_default_graph().get_name_scope()


def load_checkpoint(filepattern: str) -> Any:
    return tf.train.load_checkpoint(filepattern)


def list_variables(checkpoint_dir: str) -> list[tuple[str, list[int]]]:
    return tf.train.list_variables(checkpoint_dir)


def load_variable(checkpoint_dir: str, name: str) -> Any:
    return tf.train.load_variable(checkpoint_dir, name)


def init_from_checkpoint(checkpoint_dir: str, assignment_map: Mapping[str, Any]) -> None:
    tf.compat.v1.train.init_from_checkpoint(checkpoint_dir, assignment_map)
