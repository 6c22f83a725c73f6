"""The settings: one definition behind the caps file, the flags and `--set`."""

from loopguard.settings.loading import FILE_NAMES, Loaded, load
from loopguard.settings.model import KEYS, Key, Settings
from loopguard.settings.names import flag_names

__all__ = ["FILE_NAMES", "KEYS", "Key", "Loaded", "Settings", "flag_names", "load"]
