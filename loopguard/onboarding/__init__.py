"""The first minute: look at a project, import the caps that people already keep, and draft a caps file."""

from loopguard.onboarding.imported import Imported, Unused
from loopguard.onboarding.importing import import_file
from loopguard.onboarding.starter import Starter, draft

__all__ = ["Imported", "Starter", "Unused", "draft", "import_file"]
