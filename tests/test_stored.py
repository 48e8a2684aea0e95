"""A kit, a plan, a page and a download that an earlier release wrote still open, whole."""

import shutil

import pytest

from pages import Html
from running import ROOT, rungkit

RELEASES = sorted((ROOT / "tests/stored").glob("format-*"))


@pytest.mark.parametrize("stored", RELEASES, ids=lambda path: path.name)
def test_it_still_opens(stored, tmp_path):
    copy = shutil.copytree(stored, tmp_path / "copy")
    rungkit("site", copy / "site")  # refused if any published figure has moved
    assert "Correction, 2027-01-02" in Html(copy / "site/public/post/index.html").text
    assert "75pct" in rungkit("bench", copy / "kit/simulated/plan.toml", "--simulate", "--dry-run").output
    assert "figures with their intervals" in rungkit("verify", copy / "kit.zip").output
