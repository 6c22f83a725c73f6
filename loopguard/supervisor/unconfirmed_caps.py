"""A caps file that changed when nobody could tell who did it. The earlier one holds until a person agrees."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from loopguard.settings import Loaded
from loopguard.settings.ceiling import held_down
from loopguard.settings.files import read_text
from loopguard.store.places import JobFolder
from loopguard.workspace.files import replacing


def remember(job: JobFolder, earlier: bytes) -> None:
    """Keep the caps file as it was. If an earlier one is still waiting for a reply, that one holds."""
    if not job.earlier_caps.exists():
        with replacing(job.earlier_caps) as draft:
            Path(draft).write_bytes(earlier)


def forget(job: JobFolder) -> None:
    """Let the present caps file hold."""
    job.earlier_caps.unlink(missing_ok=True)


@contextmanager
def watching(job: JobFolder, candidates: Sequence[Path]) -> Iterator[None]:
    """Around a run that must not put the caps file back. A change meanwhile, or after a crash, is unconfirmed."""

    def content() -> bytes:
        return next((path.read_bytes() for path in candidates if path.is_file()), b"")

    was_held, earlier = job.earlier_caps.exists(), content()
    remember(job, earlier)
    try:
        yield
    finally:
        with suppress(OSError):
            if not was_held and content() == earlier:
                forget(job)


def applied(job: JobFolder, loaded: Loaded) -> tuple[Loaded, str | None]:
    """The settings that hold, and words for the user if they are not those of the present file."""
    if not job.earlier_caps.exists():
        return loaded, None
    held, keys = held_down(loaded, read_text(job.earlier_caps, str(job.earlier_caps)))
    if not keys:
        forget(job)
        return loaded, None
    return held, (
        f"the caps file changed while a cycle was unfinished, so these keep their earlier values: {', '.join(keys)}. "
        "If the change is yours, `loopguard approve` lets it hold"
    )
