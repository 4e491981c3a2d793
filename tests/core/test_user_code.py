import importlib

from joyride.core import user_code


def test_what_pip_put_into_a_target_folder_is_installed_and_a_users_file_beside_it_is_not(tmp_path, monkeypatch):
    files = {"targeted/__init__.py": "", "targeted/part.py": "", "targeted_alone.py": "", "beside_them.py": ""}
    files["targeted-1.0.dist-info/RECORD"] = "targeted/__init__.py,,\ntargeted/part.py,,\ntargeted_alone.py,,\n"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    names = "targeted", "targeted.part", "targeted_alone", "beside_them"
    assert [user_code.is_installed(importlib.import_module(name)) for name in names] == [True, True, True, False]
