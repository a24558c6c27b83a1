"""Imports `_pb2.py` files from before protoc 3.20, such as TAPAS's, which today's protobuf refuses.

Such a file builds its descriptors by hand, but it also holds the whole schema as bytes. The module
is built from those bytes, as that of a newly generated file is.
"""

import ast
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Sequence
from types import ModuleType

_OLD_FORM = b"\nDESCRIPTOR = _descriptor.FileDescriptor("


def install() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if not name.endswith("_pb2"):
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is None or not isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            return None
        if _OLD_FORM not in spec.loader.get_data(spec.loader.path):
            return None
        spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        from google.protobuf import descriptor_pool
        from google.protobuf.internal import builder

        tree = ast.parse(self.get_data(self.path), self.path)
        # The imports register the schemas that this one depends on.
        imports = [each for each in tree.body if isinstance(each, ast.Import | ast.ImportFrom)]
        members = vars(module)
        exec(compile(ast.Module([*imports], []), self.path, "exec"), members)
        descriptor = descriptor_pool.Default().AddSerializedFile(_schema(tree))
        members["DESCRIPTOR"] = descriptor
        builder.BuildMessageAndEnumDescriptors(descriptor, members)
        builder.BuildTopDescriptorsAndMessages(descriptor, module.__name__, members)


def _schema(tree: ast.Module) -> bytes:
    keywords = (node for node in ast.walk(tree) if isinstance(node, ast.keyword))
    value = next(each.value for each in keywords if each.arg == "serialized_pb")
    # Files that also ran on Python 2 pass text to a function that encodes it as Latin-1.
    schema = ast.literal_eval(value.args[0] if isinstance(value, ast.Call) else value)
    return schema.encode("latin-1") if isinstance(schema, str) else schema
