"""Tells a stridefs mount what each loader of PyTorch or tf.data is about to read.

`stridefs run` installs it. In a notebook, call install() before iterating over a loader.
Every Python process of a job imports this file, so the rest waits until one of those is imported.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterable

# Each with the module of ours that patches it.
_LOADER_MODULES = {
    "torch.utils.data.dataloader": "torch_data",
    "tensorflow.python.data.ops.dataset_ops": "tf_data",
}
_MOST_WARNINGS = 8


class Unforeseeable(Exception):
    """The message says why, for the user."""


class Options:
    folders: list[str] = []
    extents = False
    window_bytes = 0  # 0: as the mount suggests
    warnings: set[str] = set()


def warn(message: str) -> None:
    """Each once, and only a few. The warnings module would let `-W error` stop the training."""
    if message not in Options.warnings and len(Options.warnings) < _MOST_WARNINGS and sys.stderr:
        Options.warnings.add(message)
        sys.stderr.write(f"stridefs: warning: {message}\n")


def install(*folders: str | os.PathLike[str], shuffle: str = "exact", window: int = 0) -> None:
    """Follows the loaders that read from the given mounts.

    `shuffle` and `window`, in bytes, are the options of `stridefs run`.
    """
    from .mount import Mount

    if not folders or shuffle not in ("exact", "extents") or window < 0:
        raise ValueError("usage: install(FOLDER..., shuffle='exact'|'extents', window=BYTES)")
    _install([Mount.holding(folder).folder for folder in folders], shuffle == "extents", window)


def announce(paths: Iterable[str | bytes | os.PathLike[str]], name: str = "") -> int:
    """Tells the mount that holds these files that they will now be read, in about this order.

    It replaces this process's last announcement of that name, and needs no install(). Gives the
    number of files found, which is 0 if they are not on a mount.
    """
    from .announcement import announce_paths

    if isinstance(paths, (str, bytes, os.PathLike)):
        raise TypeError("announce() takes a list of paths, not one path")
    return announce_paths(list(map(os.fsdecode, paths)), name)


def install_from_environment() -> None:
    folders = os.environ.get("STRIDEFS_MOUNTS")
    window = os.environ.get("STRIDEFS_WINDOW")
    if folders:
        _install(folders.split("\n"), bool(window), int(window or 0))


def _install(folders: list[str], extents: bool, window_bytes: int) -> None:
    Options.folders = list(dict.fromkeys(Options.folders + folders))
    Options.extents, Options.window_bytes = extents, window_bytes
    for name in _LOADER_MODULES.keys() & sys.modules.keys():
        _patch(sys.modules[name])
    if _ImportWatch not in map(type, sys.meta_path):
        sys.meta_path.insert(0, _ImportWatch())


def _patch(module: Any) -> None:
    import importlib

    try:
        importlib.import_module(f".{_LOADER_MODULES[module.__name__]}", __name__).patch(module)
    except Exception as error:
        warn(f"the Python hook steps aside: {module.__name__} is not as it expects ({error!r})")


class _ImportWatch:
    """Has the usual finders load a loader's module, and patches it afterwards."""

    def __init__(self) -> None:
        self._awaited = set(_LOADER_MODULES)

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name not in self._awaited:
            return None
        import importlib.util

        self._awaited.remove(name)
        spec: Any = importlib.util.find_spec(name)
        if spec and hasattr(spec.loader, "exec_module"):
            execute = spec.loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                if module.__name__ == name:
                    _patch(module)

            spec.loader.exec_module = execute_and_patch
        return spec
