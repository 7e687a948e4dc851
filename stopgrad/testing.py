"""`framework.testing` itself, under our other name."""

import sys
from typing import TYPE_CHECKING

import framework.testing

if TYPE_CHECKING:
    from framework.testing import *  # noqa: F403

sys.modules[__name__] = framework.testing
