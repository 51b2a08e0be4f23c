"""Bringing a saved approximate index up to this release."""

from typing import Any

from bitkin.index.plan import Plan
from bitkin.index.stopping import predictors_checksum


def needs_calibration(saved: dict[str, Any]) -> bool:
    """Format 1 has one effort for all queries, and a later release may have other predictors."""
    return bool(saved["model"]["plan"].get("predictors") != predictors_checksum())


def has_outdated_codes(saved: dict[str, Any]) -> bool:
    """The cells of format 1 do not say which rows fit them badly."""
    in_format_1 = "predictors" not in saved["model"]["plan"]
    return in_format_1 and saved["table"]["layout"]["arrangement"] == "cells"


def without_plan(saved: dict[str, Any]) -> dict[str, Any]:
    return saved | {"model": saved["model"] | {"plan": Plan().state()}}


def without_codes(saved: dict[str, Any]) -> dict[str, Any]:
    """As the index was before it learned. The stored rows are all that its codes are made from."""
    model, table = saved["model"], saved["table"]
    return saved | {
        "model": model | {"router": model["router"] | {"learned": None}},
        "table": table
        | {
            "layout": table["layout"] | {"arrangement": None, "n_bits": 0, "n_cells": 0},
            "segments": [segment | {"arranged": {}} for segment in table["segments"]],
        },
    }
