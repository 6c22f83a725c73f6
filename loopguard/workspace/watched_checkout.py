"""The user's checkout during a run that should leave it alone. Their edits are copied, in case it does not."""

import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from loopguard.project.git import Git
from loopguard.workspace import checkouts, files
from loopguard.workspace.objects import Entry
from loopguard.workspace.scanner import NamedFiles
from loopguard.workspace.store import STORE_NAME, Store


class CheckoutChanges(NamedTuple):
    changed: list[str]  # the paths that differ, or were committed
    discarded: list[str]  # those whose edits are nowhere but in `copies`
    copies: str


class WatchedCheckout:
    """Its record is in the job's folder, so that the next run can finish a watch that a crash cut off."""

    def __init__(self, git: Git, top: Path, job_folder: Path) -> None:
        self._git, self._top = git.at(top), top
        self._files = NamedFiles(Store(job_folder / STORE_NAME, git, saves=False))
        self._record = job_folder / "watched-checkout.json"

    def begin(self, run_folder: Path) -> None:
        parent = run_folder / "your-edits"
        parent.mkdir(exist_ok=True)
        copies = tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=parent)
        listing = checkouts.status(self._git, "normal")
        edited = [name for name, letters in listing.items() if letters != "??"]
        checkouts.copy_edits(edited, self._top, Path(copies))
        head = self._git.text("rev-parse", "HEAD")
        entries = checkouts.entries(self._git, self._files, self._top, listing)
        files.save_json(self._record, {"head": head, "entries": entries, "edited": edited, "copies": copies})

    def finish(self) -> CheckoutChanges:
        """What has changed since `begin`. Nothing has, if no watch is under way."""
        if not (then := files.load_json(self._record)):
            return CheckoutChanges([], [], "")
        before = {name: entry and Entry(*entry) for name, entry in then["entries"].items()}
        listing = checkouts.status(self._git, "normal")
        now = checkouts.entries(self._git, self._files, self._top, {*listing, *before})
        since = ("diff", "--name-only", "--no-renames", "-z", then["head"], "HEAD", "--")
        committed = set(self._git.fields(*since, fine=(0, 128)))  # 128: git has pruned that commit
        changed = {name for name, _ in now.items() - before.items()}
        gone = {name for name in changed - committed if listing.get(name, "D")[-1] == "D"}
        discarded = [name for name in then["edited"] if name in gone]
        files.remove(self._record)
        if not discarded:
            files.remove(then["copies"])
        return CheckoutChanges(sorted(changed | (committed - before.keys())), discarded, then["copies"])
