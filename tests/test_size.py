"""The core stays small enough to read."""

from pathlib import Path

import pytest

CORE = Path(__file__).parents[1] / "deltasfl_core"


@pytest.mark.parametrize(
    ("folder", "limit"), [(CORE, 10_440), (CORE / "protocol", 1300)], ids=["core", "protocol"]
)
def test_the_number_of_lines_is_within_its_limit(folder, limit):
    assert 0 < sum(path.read_bytes().count(b"\n") for path in folder.rglob("*.py")) <= limit
