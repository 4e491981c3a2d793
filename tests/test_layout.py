"""The repository stays easy to find one's way in."""

import collections

from tests.processes import ROOT


def test_no_folder_has_more_than_20_files():
    packages = [file.parent for file in ROOT.glob("*/__init__.py")]
    tops = {*packages, *(ROOT / name for name in ("benchmarks", "deploy", "docs", "examples", "tests"))}
    files = [path for top in tops for path in top.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    counts = collections.Counter(file.parent for file in files)
    assert {folder: count for folder, count in counts.items() if count > 20} == {}
