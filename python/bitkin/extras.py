"""Optional dependencies."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str, job: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.split(".")[0]:
            raise
        raise ImportError(
            f'{job} needs {error.name}; from the bitkin checkout, run: pip install ".[{extra}]"'
        ) from None
