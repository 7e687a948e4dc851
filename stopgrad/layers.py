"""`framework.layers` itself, under our other name."""

import sys
from typing import TYPE_CHECKING

import framework.layers

if TYPE_CHECKING:
    from framework.layers import *  # noqa: F403

sys.modules[__name__] = framework.layers
