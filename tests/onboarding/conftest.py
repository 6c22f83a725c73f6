import pytest


@pytest.fixture
def make_project(tmp_path, monkeypatch):
    """Builds a project and enters it. Only `programs` are on PATH, and each leaves a mark if it is run."""

    def make(files, programs=None):
        folder = tmp_path / "project"
        folder.mkdir()
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        if programs is not None:
            (tmp_path / "bin").mkdir()
            for program in programs:
                (tmp_path / "bin" / program).write_text(f"#!/bin/sh\n: > '{tmp_path}/ran'\n")
                (tmp_path / "bin" / program).chmod(0o755)
            monkeypatch.setenv("PATH", str(tmp_path / "bin"))
        monkeypatch.chdir(folder)
        return folder

    return make
