"""`framework.formats` itself, under our other name."""

import sys
from typing import TYPE_CHECKING

import framework.formats

if TYPE_CHECKING:
    from framework.formats import *  # noqa: F403

sys.modules[__name__] = framework.formats
