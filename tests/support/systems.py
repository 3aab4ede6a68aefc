"""Run a test's machines as Linux, and again with the macOS behaviours switched in."""

import pytest

from sessync.system.macos import SWITCH

on_each_system = pytest.mark.parametrize("system", [{}, {SWITCH: "1"}], ids=["linux", "macos"])
"""``system`` is the variables to give a machine."""
