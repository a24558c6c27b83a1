"""Writes JSON Lines, without importing TensorFlow."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any


def to_json(record: Mapping[str, Any]) -> str:
    """Returns one line of strict JSON, with null in place of NaN and infinities."""

    def null_if_not_finite(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: null_if_not_finite(item) for key, item in value.items()}
        if isinstance(value, list):
            return [null_if_not_finite(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    try:
        line = json.dumps(dict(record), ensure_ascii=False, allow_nan=False)
    except (ValueError, TypeError):  # Walking the record is slow, so it is done only if need be.
        line = json.dumps(null_if_not_finite(record), ensure_ascii=False)
    # Some readers break lines at these characters too.
    return re.sub("[\x85\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", line)
