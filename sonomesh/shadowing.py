"""Name a user's file that hides one of our top-level packages, such as their own `protocol.py`."""

import sys
from importlib.util import find_spec
from pathlib import Path

INSTALLED_IN = Path(__file__).resolve().parents[1]


def refuse_shadowed(*modules: str) -> None:
    """Raise `ImportError` if a module's top-level package is not ours. Nothing is imported."""
    for module in modules:
        package = module.partition(".")[0]
        spec = find_spec(package)
        if spec is None or spec.origin is None:
            continue
        file = Path(spec.origin)
        if file.resolve() == (INSTALLED_IN / package / "__init__.py").resolve():
            continue
        culprit = file.parent if spec.submodule_search_locations else file
        sentence = f"{culprit} hides sonomesh's own package `{package}`: rename or move it."
        if sys.argv[:1] == ["-m"]:  # `python -m` is still looking for its module
            sys.exit(sentence)
        raise ImportError(sentence, path=str(culprit))
