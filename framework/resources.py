"""Where the app and the samples are: inside the package when it is installed, beside it in a checkout."""

from __future__ import annotations

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent


def app_folder() -> Path:
    return _find("_app", "app")


def samples_folder() -> Path:
    return _find("_samples", "sample_programs")


def _find(installed: str, checked_out: str) -> Path:
    return _PACKAGE / installed if (_PACKAGE / installed).is_dir() else _PACKAGE.parent / checked_out
