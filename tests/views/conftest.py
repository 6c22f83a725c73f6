import pytest

from tests.views.terminals import Pty, Tmux


@pytest.fixture
def pty(job):
    """Start a command in a pty, in the job's folder unless another `popen` is given."""
    opened = []

    def start(*argv, popen=job.popen, **options):
        opened.append(Pty(popen, argv, **options))
        return opened[-1]

    yield start
    for terminal in opened:
        terminal.close()


@pytest.fixture
def tmux(job):
    """Open a shell in tmux, in the job's folder."""
    opened = []

    def start(columns=80, rows=24):
        opened.append(Tmux(job.folder, job.env, columns, rows))
        return opened[-1]

    yield start
    for terminal in opened:
        terminal.close()
