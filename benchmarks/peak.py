"""For the trainees, which run as scripts and import it from beside them."""

from __future__ import annotations

import re
from pathlib import Path


def peak_since_last_asked() -> float:
    """Of the resident set, in MiB."""
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    Path("/proc/self/clear_refs").write_text("5")
    return peak
