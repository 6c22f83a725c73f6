import pytest

from loopguard.gate import Gate


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A home folder that lies in the temp folder, as it does in many sandboxes."""
    folder = tmp_path / "home"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    return folder


@pytest.fixture
def project(home):
    folder = home / "work" / "app"
    folder.mkdir(parents=True)
    return folder


@pytest.fixture
def judge(project):
    """Judges shell text in the project. The text is never run."""
    return lambda text, **options: Gate(project, **options).judge("Bash", {"command": text}, str(project))
