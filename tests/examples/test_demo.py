import re
import sys
from pathlib import Path

DEMO = Path(__file__).parents[2] / "examples" / "demo" / "demo.py"


def test_the_demo_shows_six_ends_and_leaves_nothing(job):
    scratch = job.root / "tmp"
    scratch.mkdir()
    demo = job.popen([sys.executable, DEMO], env={"TMPDIR": str(scratch)}).finish(timeout=170)
    assert demo.code == 0, demo.stdout + demo.stderr
    assert re.findall(r"echo \$\?\n(\d+)", demo.stdout) == ["0", "0", "0", "124", "137", "2"]
    assert re.findall(r"(?m)^cycle \d/6: (\d)", demo.stderr) == [
        "8",
        "8",
        "4",
        "6",
        "8",
        "1",
        "2",
        "3",
        "2",
        "2",
        "2",
        "2",
    ]
    assert re.findall(r"(?m)^review: ([a-z ]+):", demo.stderr) == ["sent back", "accepted"]
    assert "$ loopguard merge" in demo.stdout
    assert not [*scratch.iterdir(), *job.folder.iterdir()]
    assert not job.state.exists()
