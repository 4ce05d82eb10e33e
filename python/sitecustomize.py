"""Python imports this as it starts, because `stridefs run` puts its folder on PYTHONPATH."""

import os
import sys


def _install_hook() -> None:
    try:
        import stridefs_hook

        stridefs_hook.install_from_environment()
    except Exception as error:
        sys.stderr.write("stridefs: warning: the Python hook steps aside: %r\n" % error)


def _run_hidden_sitecustomize() -> None:
    """Imports the module that this one hides, which then takes its place in sys.modules."""
    import importlib.machinery
    import importlib.util

    others = [folder for folder in sys.path
              if not os.path.isdir(os.path.join(folder, "stridefs_hook"))]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


_install_hook()
_run_hidden_sitecustomize()
