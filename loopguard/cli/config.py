"""`loopguard config`: print the effective settings."""

import sys

from loopguard.cli.flags import SettingsRequest, with_settings_flags
from loopguard.store.places import working_folder

EPILOG = """Examples:

  loopguard config
  loopguard config --config night.toml --cost 5
"""


@with_settings_flags
def config(*, request: SettingsRequest) -> None:
    """Print the effective settings as a caps file, each with its source."""
    loaded = request.load(working_folder())
    for warning in loaded.warnings:
        print(f"loopguard: warning: {warning}", file=sys.stderr)
    sys.stdout.buffer.write(loaded.to_toml().encode())  # TOML is UTF-8 in every locale
