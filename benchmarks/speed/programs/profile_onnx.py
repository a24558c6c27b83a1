"""Prints each kind of ONNX operator's share of the time that Seqsmith takes to predict a file.

python profile_onnx.py CHECKPOINT FILE [KEY=VALUE ...]
"""

import collections
import json
import sys
import tempfile
from typing import Any

import onnxruntime

from seqsmith.pipeline import predict
from seqsmith.pipeline.config.parsing import parse_assignments

# The operators inside these are timed too, and would be counted twice.
_CONTAINERS = ("Loop", "If", "Scan")


def profile_new_sessions(folder: str) -> list[onnxruntime.InferenceSession]:
    """Turns the profiler on in each session made from now on, and adds that to the result."""
    sessions = []

    class ProfiledSession(onnxruntime.InferenceSession):
        def __init__(self, model: Any, sess_options: Any = None, *args: Any, **kwargs: Any) -> None:
            options = sess_options or onnxruntime.SessionOptions()
            options.enable_profiling = True
            options.profile_file_prefix = f"{folder}/{len(sessions)}"
            super().__init__(model, options, *args, **kwargs)
            sessions.append(self)

    onnxruntime.InferenceSession = ProfiledSession
    return sessions


def main(checkpoint: str, path: str, *assignments: str) -> None:
    spent = collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        sessions = profile_new_sessions(folder)
        list(predict(checkpoint, path, settings=parse_assignments(assignments)))
        for session in sessions:
            with open(session.end_profiling()) as file:
                events = json.load(file)
            for event in events:
                is_kernel = event["name"].endswith("_kernel_time")
                if is_kernel and event["args"]["op_name"] not in _CONTAINERS:
                    spent[event["args"]["op_name"]] += event["dur"]
    if not spent:
        sys.exit("ONNX Runtime ran no operator. Pass eval.precision=int8, or an ONNX export.")
    print(json.dumps({name: micros / spent.total() for name, micros in spent.most_common()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
