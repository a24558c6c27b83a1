"""Serves `tensor2tensor.utils.adafactor`, for which many programs install all of tensor2tensor."""

import importlib.abc
import importlib.machinery
import logging
import sys
from collections.abc import Sequence
from types import ModuleType

_PACKAGES = ("tensor2tensor", "tensor2tensor.utils")
_MODULE = "tensor2tensor.utils.adafactor"
_MEMBERS = ("AdafactorOptimizer", "adafactor_decay_rate_adam", "adafactor_decay_rate_pow")


def install() -> None:
    """Makes the module importable. An installed one comes first, unless it fails to import."""
    sys.meta_path.insert(0, _Finder())


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] != "tensor2tensor":
            return None
        installed = importlib.machinery.PathFinder.find_spec(name, path)
        if name == _MODULE:
            spec = installed or importlib.machinery.ModuleSpec(name, None)
            spec.loader = _Loader(spec.loader)
            return spec
        if installed:
            return installed
        if name in _PACKAGES:
            return importlib.machinery.ModuleSpec(name, None, is_package=True)
        if not path:
            raise ModuleNotFoundError(
                f"No module named '{name}': of tensor2tensor, `seqsmith run` provides only "
                f"{_MODULE}. Install tensor2tensor for the rest.",
                name=name,
            )
        return None


class _Loader(importlib.abc.Loader):
    def __init__(self, installed: importlib.abc.Loader | None) -> None:
        self._installed = installed

    def exec_module(self, module: ModuleType) -> None:
        if self._installed:
            try:
                self._installed.exec_module(module)
                return
            except (ImportError, AttributeError) as error:
                # tensor2tensor needs old versions of many packages, TensorFlow among them.
                logging.getLogger(__name__).warning(
                    "Using Seqsmith's Adafactor, since tensor2tensor's fails to import: %s", error
                )
        from seqsmith.optimizers import adafactor

        vars(module).update({name: getattr(adafactor, name) for name in _MEMBERS})
