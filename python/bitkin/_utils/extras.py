"""Optional dependencies."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str, job: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        package = module.split(".")[0]
        if (error.name or "").split(".")[0] != package:
            raise
        raise ImportError(
            f'{job} needs {package}; from the bitkin checkout, run: pip install ".[{extra}]"'
        ) from None
