"""Run rungkit's read-only commands inside the test process."""

import json
from pathlib import Path

from click.testing import CliRunner

from rungkit.cli import main

ROOT = Path(__file__).parent.parent
H100 = ROOT / "kit" / "h100-operands"


def rungkit(*args, status=0, stdin=None):
    result = CliRunner().invoke(main, [str(arg) for arg in args], input=stdin, catch_exceptions=False)
    assert result.exit_code in (status if isinstance(status, tuple) else (status,)), result.output
    return result


def figures_of(kit):
    return json.loads(rungkit("figures", kit, "--json").stdout)


def problems_of(kit, status=0):
    return json.loads(rungkit("check", kit, "--json", status=status).stdout)
