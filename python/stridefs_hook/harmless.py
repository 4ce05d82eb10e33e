"""Keeping the hook's failures from the script, and telling the user of them."""

from __future__ import annotations

import contextlib
import signal
import traceback
from typing import Any, Callable, Iterator

from . import Options, Unforeseeable, warn
from .mount import Mount

LAST_RESORT = "pass each epoch's paths to stridefs_hook.announce()"


def loader_of(dataset: Any) -> str:
    return f"the loader of {type(dataset).__module__}.{type(dataset).__qualname__}"


def explain(loader: str, reason: object, folders: list[str]) -> None:
    """Leaves a line for `run`, which prints it if reads went unforeseen."""
    for folder in folders:
        with contextlib.suppress(OSError):
            Mount(folder).explain(f"the order of {loader} is not known: {reason}")


def _comes_from_signal_handler(error: Exception) -> bool:
    """Then it is the script's own, and may be what makes it write a checkpoint."""
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    codes = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


@contextlib.contextmanager
def harmless(loader: str, give_up: Callable[[], None] = lambda: None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        give_up()
        if _comes_from_signal_handler(error):
            raise
        reason = error if isinstance(error, Unforeseeable) else f"{error!r}; {LAST_RESORT}"
        warn(f"the Python hook steps aside for {loader}, so reads may be slower: {reason}")
        explain(loader, reason, Options.folders)
