"""Whether a project's own code calls a model, so that its checks and the tools of its agent may spend."""

import os
import re
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from loopguard.core.calls import AGENTS
from loopguard.project.files import own_files, read_start
from loopguard.project.git import Git
from loopguard.project.tests import is_source_code

_MOST_FILES = 2_000  # those nearest the top, where the manifests are
_MANIFEST = re.compile(
    r"(?:^|/)(?:pyproject\.toml|requirements[^/]*\.(?:txt|in)|setup\.(?:py|cfg)|Pipfile|environment\.ya?ml|package\.json"
    r"|deno\.json|go\.mod|Cargo\.toml|Gemfile|composer\.json|pom\.xml|build\.gradle(?:\.kts)?|mix\.exs|[^/]*\.csproj)$"
)
_SDK = re.compile(
    r"anthropic|openai|genai\b|generative.?ai|openrouter|groq\b|mistralai|litellm|langchain|langgraph|llama.?index"
    r"|pydantic.ai|@ai-sdk|claude.agent.sdk|crewai|dspy|autogen\b|smolagents|promptfoo|deepeval|inspect.ai\b"
)
# In source code a name counts where it is imported, or is part of a key's variable or of a host.
_USE = re.compile(
    r"""^\s*(?:import|from|use|using)\b|\brequire\b|\bfrom ["']|_api_key|https://(?:api\.|openrouter|gen)"""
)


def uses_a_model(folder: Path, git: Git) -> bool:
    """Whether a manifest or the source names a model SDK. Only files that have changed are read again."""
    for name in islice(own_files(folder, git), _MOST_FILES):
        if (is_manifest := bool(_MANIFEST.search(name))) or is_source_code(name):
            with suppress(OSError):
                path = os.path.join(folder, name)
                if _names_an_sdk(path, os.stat(path).st_ctime_ns, is_manifest):
                    return True
    return False


def names_a_model(command: str) -> bool:
    """Whether a command line itself names a model SDK or host, or an agent."""
    return _SDK.search(command.lower()) is not None or not AGENTS.keys().isdisjoint(command.split())


@lru_cache(maxsize=2 * _MOST_FILES)
def _names_an_sdk(path: str, version: int, is_manifest: bool) -> bool:
    text = read_start(Path(path)).lower()
    lines = text.splitlines() if is_manifest else filter(_USE.search, text.splitlines())
    return any(map(_SDK.search, lines))
