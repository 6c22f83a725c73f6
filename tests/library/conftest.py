import pytest


class Clock:
    now = 0.0

    def __call__(self):
        return self.now


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(autouse=True)
def unsupervised(monkeypatch):
    """These tests may themselves be the check of a `loopguard run`."""
    for name in ("LOOPGUARD_EVENTS", "LOOPGUARD_RESULT", "LOOPGUARD_CONTEXT", "AGENT_MAX_STEPS"):
        monkeypatch.delenv(name, raising=False)
