"""A trial: some files are swapped for other versions, a command runs, and then the whole folder is as it was.

All that is needed to undo a trial is saved in the job's folder before the first write, so the next start can do it.
"""

from pathlib import Path
from typing import NamedTuple

from loopguard.workspace.files import load_json, remove, save_json
from loopguard.workspace.objects import Change
from loopguard.workspace.put import put, with_companions
from loopguard.workspace.scanner import NamedFiles
from loopguard.workspace.snapshot import Snapshot
from loopguard.workspace.store import Store

_RECORD = "trial.json"
_VERSIONS, _REPLACED, _WHOLE = "trial-versions", "trial-replaced", "trial-whole"


class FolderTrial(NamedTuple):
    """All paths are absolute."""

    job: Path
    versions: Snapshot  # what is swapped in
    replaced: Snapshot  # what was at those paths, which may lie outside the folder
    whole: Snapshot | None  # the folder before the trial. A home folder has no snapshot
    folder: str
    swapped: list[str]
    outputs: list[str]  # what the command is known to write, of which no version need be kept
    own_files: list[str]  # loopguard's own, which no snapshot of the folder holds
    name: str = "the check with your own tests"  # for messages

    @classmethod
    def cut_off(cls, job: Path, store: Store) -> "FolderTrial | None":
        """The trial that an earlier process did not end."""
        record = load_json(job / _RECORD)
        versions, replaced, whole = (Snapshot.load(store, job, name) for name in (_VERSIONS, _REPLACED, _WHOLE))
        if record is None or versions is None or replaced is None:
            return None
        return cls(job, versions, replaced, whole, **record)

    def save(self) -> None:
        self.end()
        self.versions.save(self.job, _VERSIONS)
        self.replaced.save(self.job, _REPLACED)
        if self.whole is not None:
            self.whole.save(self.job, _WHOLE)
        record = {name: getattr(self, name) for name in ("folder", "swapped", "outputs", "own_files", "name")}
        save_json(self.job / _RECORD, record)

    def swap_in(self) -> dict[str, str]:
        """Return the paths that could not be swapped, each with the reason."""
        self.save()
        return put(self.versions, self.swapped).skipped

    def swap_back(self) -> None:
        """Undo the swap, but not for a file that was written since."""
        now = NamedFiles(self.versions.store).take(self.swapped)
        put(self.replaced, [path for path in self.swapped if now.get(path) == self.versions.get(path)])

    def traces(self, whole_now: Snapshot | None) -> list[Change]:
        """How the folder still differs from before the trial."""
        now = NamedFiles(self.versions.store).take(self.swapped)
        changes = [Change(path, self.replaced.get(path), now.get(path)) for path in self.swapped]
        if self.whole is not None and whole_now is not None:
            changes += (change._replace(path=f"{self.folder}/{change.path}") for change in self.whole.diff(whole_now))
        return list({change.path: change for change in changes if change.old != change.new}.values())

    def erase(self, traces: list[Change]) -> dict[str, str]:
        """Return the paths that could not be put back, each with the reason."""
        paths = {change.path for change in traces}
        skipped = put(self.replaced, sorted(paths.intersection(self.swapped))).skipped
        if self.whole is not None:
            others = [path.removeprefix(f"{self.folder}/") for path in paths.difference(self.swapped)]
            done = put(self.whole, with_companions(self.whole, others))
            skipped |= {self.whole.on_disk(path): why for path, why in done.skipped.items()}
        return skipped

    def end(self) -> None:
        remove(self.job / _RECORD)
        for name in (_VERSIONS, _REPLACED, _WHOLE):
            Snapshot.forget(self.job, name)
