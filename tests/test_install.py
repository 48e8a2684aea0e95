"""The linked folders must reach the wheel, or an installed rungkit has no collector, generator or templates."""

import os
import subprocess
import sys
import zipfile

from running import ROOT


def test_a_wheel_built_from_the_sdist_benches_and_reports_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT], check=True, capture_output=True
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "installed")
    env = os.environ | {"PYTHONPATH": str(tmp_path / "installed")}

    def python(*args):
        return subprocess.check_output([sys.executable, *args], cwd=tmp_path, env=env, text=True)

    assert python("-c", "import rungkit; print(rungkit.__file__)").startswith(str(tmp_path))
    python("-m", "rungkit", "bench", "--simulate", "--blocks", "2", "--seconds", "0.5", "--idle", "0", "-o", "kit")
    python("-m", "rungkit", "report", "kit", "-o", "page")
    assert (tmp_path / "page/index.html").read_text().count("<svg") == 5
    assert python("-I", "-S", "page/data/verify.py").endswith("OK\n")
