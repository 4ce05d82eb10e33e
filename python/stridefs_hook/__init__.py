"""Tells a stridefs mount what each PyTorch DataLoader is about to read.

`stridefs run` installs it. In a notebook, call install() before iterating over a loader.
Every Python process of a job imports this file, so the rest waits until PyTorch is imported.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LOADER_MODULE = "torch.utils.data.dataloader"


class Options:
    folders: list[str] = []
    extents = False
    window_bytes = 0  # 0: as the mount suggests
    warned = False


def warn(message: str) -> None:
    """Once a process. The warnings module would let `-W error` stop the training."""
    if not Options.warned and sys.stderr:
        sys.stderr.write(f"stridefs: warning: {message}\n")
    Options.warned = True


def install(*folders: str | os.PathLike[str], shuffle: str = "exact", window: int = 0) -> None:
    """Follows the loaders that read from the given mounts.

    `shuffle` and `window`, in bytes, are the options of `stridefs run`.
    """
    from .mount import Mount

    if not folders or shuffle not in ("exact", "extents") or window < 0:
        raise ValueError("usage: install(FOLDER..., shuffle='exact'|'extents', window=BYTES)")
    _install([Mount.holding(folder).folder for folder in folders], shuffle == "extents", window)


def install_from_environment() -> None:
    folders = os.environ.get("STRIDEFS_MOUNTS")
    window = os.environ.get("STRIDEFS_WINDOW")
    if folders:
        _install(folders.split("\n"), bool(window), int(window or 0))


def _install(folders: list[str], extents: bool, window_bytes: int) -> None:
    Options.folders = list(dict.fromkeys(Options.folders + folders))
    Options.extents, Options.window_bytes = extents, window_bytes
    if _LOADER_MODULE in sys.modules:
        _patch(sys.modules[_LOADER_MODULE])
    elif _ImportWatch not in map(type, sys.meta_path):
        sys.meta_path.insert(0, _ImportWatch())


def _patch(module: Any) -> None:
    try:
        from .epoch import patch

        patch(module._BaseDataLoaderIter)
    except Exception as error:
        warn(f"the Python hook steps aside: this PyTorch is not as it expects ({error!r})")


class _ImportWatch:
    """Has the usual finders load PyTorch's loader module, and patches it afterwards."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        if name != _LOADER_MODULE:
            return None
        import importlib.util

        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        if spec and hasattr(spec.loader, "exec_module"):
            execute = spec.loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                if module.__name__ == _LOADER_MODULE:
                    _patch(module)

            spec.loader.exec_module = execute_and_patch
        return spec
