"""Loads the options and fixtures that tests/ and mpi-tests/ share."""

import pytest

pytest.register_assert_rewrite("support")
pytest_plugins = ["support.options", "support.fixtures"]
