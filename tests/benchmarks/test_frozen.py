from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks import frozen


@pytest.mark.slow
def test_two_callers_may_install_a_commit_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(frozen, "INSTALLS", tmp_path)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(frozen.install, ["HEAD", "HEAD"])
    assert first == second == tmp_path / frozen.full_hash("HEAD")
    assert (first / "joyride" / "__main__.py").is_file()
