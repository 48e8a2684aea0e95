"""What the harness borrows from the tests, which are no package."""

import sys
from importlib import import_module
from pathlib import Path

TESTS = Path(__file__).parents[1] / "tests"
sys.path += [str(TESTS), str(TESTS / "bench")]

kits = import_module("kits")
CARD = import_module("benching").CARD
