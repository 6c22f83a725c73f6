"""A caps file that changed when nobody could tell who did it. It raises no cap until a person replies."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from loopguard.settings import Loaded
from loopguard.store.places import JobFolder


def remember(job: JobFolder, earlier: bytes) -> None:
    """Keep the caps file as it was. If an earlier one is still waiting for a reply, that one holds."""
    from loopguard.workspace.files import replacing

    if not job.earlier_caps.exists():
        with replacing(job.earlier_caps) as draft:
            Path(draft).write_bytes(earlier)


def forget(job: JobFolder) -> bool:
    """Let the present caps file hold. Return whether an earlier one did."""
    was_held = job.earlier_caps.exists()
    job.earlier_caps.unlink(missing_ok=True)
    return was_held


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
    from loopguard.settings.ceiling import held_down
    from loopguard.settings.files import read_text

    loaded, raised = held_down(loaded, read_text(job.earlier_caps, str(job.earlier_caps)))
    if not raised:
        forget(job)
        return loaded, None
    return loaded, (
        f"the caps file changed while a cycle was unfinished, so these keep their earlier values: {', '.join(raised)}. "
        "If the change is yours, `loopguard approve` lets it hold"
    )
