import re
from pathlib import Path

import pytest

import engine
import nn


@pytest.mark.parametrize("package", [engine, nn])
def test_the_reference_lists_every_public_name(package):
    page = (Path(__file__).parents[1] / "docs" / "reference.md").read_text(encoding="utf-8")
    assert set(package.__all__) <= set(re.findall(r"`(\w+)", page))
