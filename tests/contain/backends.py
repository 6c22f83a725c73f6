"""Marks for the tests of the two backends that need no cgroup."""

import pytest

needs_the_watchdog = pytest.mark.linux("the watchdog backend")
each_backend = pytest.mark.parametrize("backend", [pytest.param("watchdog", marks=needs_the_watchdog), "rlimit"])
