"""Errors name the line that the user wrote."""

from pathlib import Path

import pytest

from engine.tracing import users_line


@pytest.mark.parametrize("folder", ["site-packages", "dist-packages"])
def test_a_library_installed_outside_this_environment_is_not_blamed(folder, tmp_path):
    library = {"users_line": users_line, "__name__": "library"}
    exec(compile("def ask(): return users_line()", tmp_path / folder / "a.py", "exec"), library)
    assert library["ask"]().startswith(f"{Path(__file__).name}:")
