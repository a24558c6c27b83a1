"""Python runs this at the start of the program, and of each Python process that it starts."""

import importlib.machinery
import importlib.util
import os
import sys
import warnings

sys.path[:] = [path for path in sys.path if path != os.path.dirname(__file__)]

# A program may start another Python, such as gcloud's, which does not have Seqsmith.
if os.environ.get("SEQSMITH_RUN_PREFIX") == sys.prefix:
    from seqsmith.pipeline.programs import (
        import_hook,
        old_protobuf,
        old_python,
        tensor2tensor_adafactor,
    )

    import_hook.install(version_1=os.environ.get("SEQSMITH_RUN_API") != "2")
    old_python.restore_standard_library()
    old_protobuf.install()
    tensor2tensor_adafactor.install()
    # From 3.12, Python warns of each pattern such as "\d" that is not a raw string.
    warnings.filterwarnings("ignore", ".*invalid escape sequence")

# This file hides any other of its name, such as Debian's, so that one is run here.
_spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
if _spec and _spec.loader:
    _spec.loader.exec_module(importlib.util.module_from_spec(_spec))
