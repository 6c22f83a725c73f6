"""Where a program's model requests would go without loopguard, and with which keys.

The relay takes a base URL's place only where that is certain. Where it is not, the provider's variables are left
alone, so the requests go where they always did, and the user is told how to settle the doubt.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from dotenv.variables import parse_variables

from loopguard.paths import nearest_git, upward
from loopguard.relay.network import network_settings, proxy_for

_SCRIPT_BYTES = 256 << 10
_LONGEST_PATH = 1024

Variables = Mapping[str, str]
Files = Mapping[Path, Variables]

_LOADS_DOTENV = r"dotenv|(?<![\w)\]])\.env\b"  # `load_dotenv()`, `--env-file=.env` or `. ./.env`, and not `process.env`
_LETS_DOTENV_WIN = r"(?im)dotenv.{0,80}override\s*[=:]\s*true|(?:^|[\s;&])(?:source|\.) +\S*(?<![\w.])\.env(?![\w.])"
_AIDERS_OWN_VARIABLES = r"(?i)set[-_]env|env[-_]file|aider .* -- "  # which AIDER_SET_ENV would displace or upset
_AGENT_SDK = r"claude[-_](?:agent|code)[-_]sdk"
_LOGIN_TOKEN = "sk-ant-oat"


class RelayedProgram:
    """A command that runs in `folder`, for a user whose home is `home`."""

    def __init__(self, command: list[str], folder: Path, home: Path) -> None:
        self._command = command
        self._folder = folder
        self._home = home
        words = [word for argument in command for word in [argument, *argument.split()[:32]]]
        for module in [word.replace(".", "/") for flag, word in pairwise(words) if flag == "-m"]:
            words += [f"{module}.py", f"{module}/__main__.py"]
        names = (word for word in words if len(word) < _LONGEST_PATH and ("." in word or "/" in word))
        self._scripts = _existing(Path(os.path.abspath(folder / name)) for name in names)

    @cached_property
    def starts_aider(self) -> bool:
        """Whether it names aider, which looks for `.env` files in its own way."""
        return "aider" in self._text and re.search(r"(?<![\w.-])aider(?![\w-])", self._text) is not None

    def dotenv_files(self) -> list[Path]:
        """Those that python-dotenv finds, the nearest at or above a script or the working folder; and aider's."""
        starts = [*(script.parent for script in self._scripts if script.suffix), self._folder]  # of no interpreter
        nearest = [path for start in starts for path in _existing(upward(start, ".env"))[:1]]
        return _existing([*nearest, *(self.aiders_files(".env") if self.starts_aider else [])])

    def aiders_files(self, name: str) -> list[Path]:
        """The files of this name that aider reads. A later one wins."""
        repository = dot_git.parent if (dot_git := nearest_git(self._folder)) else self._folder
        return _existing(place / name for place in (self._home, repository, self._folder))

    def mentions(self, pattern: str) -> bool:
        """Whether the command line, a script that it names or aider's settings match."""
        return any(re.search(pattern, text) for text in (self._text, *self._aiders_settings))

    @cached_property
    def _text(self) -> str:
        return "\n".join([" ".join(self._command), *map(_start_of, self._scripts)])

    @cached_property
    def _aiders_settings(self) -> list[str]:
        return [re.sub(r"(?m)^\s*#.*", "", _start_of(path)) for path in self.aiders_files(".aider.conf.yml")]


def _existing(paths: Iterable[Path]) -> list[Path]:
    return [path for path in dict.fromkeys(paths) if os.path.isfile(path)]


def _start_of(path: Path) -> str:
    """Empty for a file that is no text."""
    with suppress(OSError), open(path, "rb") as file:
        if b"\0" not in (start := file.read(1024)):
            return (start + file.read(_SCRIPT_BYTES)).decode(errors="replace")
    return ""


class Provider(NamedTuple):
    """A vendor whose SDKs read a base URL from the environment."""

    name: str
    origin: str
    version: str
    key_variables: tuple[str, ...]  # the usual one first. A name that goes on, as with `_2`, counts too
    url_variables: tuple[str, ...]  # the vendor's own first, then those of litellm and LangChain
    set_by_default: int  # how many of those it takes to reach every library
    own_key: str  # a pattern: what is sent to `origin` when no base URL is named


PROVIDERS = (
    Provider(
        name="anthropic",
        origin="https://api.anthropic.com",
        version="/v1",
        key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_ADMIN_KEY"),
        url_variables=("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"),
        set_by_default=1,
        own_key=r"sk-ant-.*",
    ),
    Provider(
        name="openai",
        origin="https://api.openai.com",
        version="/v1",
        key_variables=("OPENAI_API_KEY", "OPENAI_ADMIN_KEY"),
        url_variables=("OPENAI_BASE_URL", "OPENAI_API_BASE"),
        set_by_default=1,
        # Many hosts take their key in this variable. OpenAI's hold its name in base64; a mere word is no one's secret.
        own_key=r"sk-(?:proj|svcacct|admin)-.*|sk-.*T3BlbkFJ.*|sk-[a-z]{1,12}",
    ),
    Provider(
        name="gemini",
        origin="https://generativelanguage.googleapis.com",
        version="/v1beta",
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"),
        url_variables=("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE"),
        set_by_default=2,
        own_key=r"(?!sk-).*",
    ),
)
_VARIABLES = tuple(name for provider in PROVIDERS for name in (*provider.key_variables, *provider.url_variables))


class Destination(NamedTuple):
    """What one variable would have led to."""

    provider: Provider
    variable: str
    url: str | None  # None: the provider's own host
    keys: frozenset[str] | None  # those seen beside it. None: any key would have gone there
    is_aiders: bool = False  # the variable is set inside aider, after its `.env` files

    @property
    def origin(self) -> str:
        """Its scheme, host and port."""
        parts = urlsplit(self.url or self.provider.origin)
        return f"{parts.scheme}://{parts.netloc}"

    @property
    def path(self) -> str:
        """The rest of its URL. The relay's keeps that, as libraries look at how a base URL ends."""
        return (self.url or "")[len(self.origin) :]


class Survey(NamedTuple):
    """What can be relayed for a command."""

    destinations: list[Destination]
    doubts: dict[str, str]  # by provider: why it is not relayed, and the cure
    network: dict[str, str]


class _Doubt(Exception):
    """A provider's destination is not certain."""


def survey(command: list[str], folder: Path, environment: Variables, read: Callable[[Path], Variables]) -> Survey:
    """Find the destinations of a command that runs in `folder`. `read` gives the variables of a `.env` file."""
    program = RelayedProgram(command, folder, Path(environment.get("HOME", "/")))
    files = {path: _expanded(read(path), environment) for path in program.dotenv_files()}
    merged = {name: value for source in (*reversed(files.values()), environment) for name, value in source.items()}
    if not any(name.startswith(_VARIABLES) for name in merged):
        return Survey([], {}, {})
    found = Survey([], {}, network_settings(merged, str(folder)))
    in_aider = _aiders_variables(program, environment, read)
    for provider in PROVIDERS:
        _add(found, provider, environment, files, program)
        naming = [(path, variable) for path, variables in files.items() for variable in _urls(provider, variables)]
        if _urls(provider, in_aider) or _keys(provider, in_aider):
            _add(found, provider, {**environment, **in_aider}, {}, program, is_aiders=True)
        elif naming and (program.starts_aider or program.mentions(_LETS_DOTENV_WIN)):
            path, variable = naming[0]  # its destinations stay, in case the program does use them
            found.doubts[provider.name] = f"the command lets {path} set {variable} anew. Move it to the environment"
    return found


def _aiders_variables(
    program: RelayedProgram, environment: Variables, read: Callable[[Path], Variables]
) -> dict[str, str]:
    """What aider takes from its `.env` files, if the command starts it and AIDER_SET_ENV can be the relay's."""
    variables: dict[str, str] = {}
    if program.starts_aider and not program.mentions(_AIDERS_OWN_VARIABLES):
        for path in program.aiders_files(".env"):
            variables |= _expanded(read(path), {**environment, **variables})
    return {} if {"AIDER_SET_ENV", "AIDER_ENV_FILE"} & {*environment, *variables} else variables


def _add(
    found: Survey,
    provider: Provider,
    environment: Variables,
    files: Files,
    program: RelayedProgram,
    is_aiders: bool = False,
) -> None:
    try:
        destinations = _destinations(provider, environment, files, program)
        for destination in destinations:
            _check_reach(destination, found.network)
    except _Doubt as doubt:
        found.doubts[provider.name] = str(doubt)
    else:
        found.destinations.extend(destination._replace(is_aiders=is_aiders) for destination in destinations)
        found.doubts.pop(provider.name, None)


def _destinations(
    provider: Provider, environment: Variables, files: Files, program: RelayedProgram
) -> list[Destination]:
    """Only the variables that are set are replaced, so each library still chooses among them as it would have."""
    keys = _keys(provider, environment, *files.values())
    if not keys and provider.name == "anthropic" and _may_use_login(environment, program):
        return []
    if urls := _urls(provider, environment):  # `load_dotenv()` leaves these as they are
        return [Destination(provider, variable, url, keys or None) for variable, url in urls.items()]
    naming = [path for path, variables in files.items() if _urls(provider, variables)]
    if naming:
        return _from_file(provider, naming[0], environment, files, program)
    if not keys:
        return []
    _check_own_host(provider, environment, files, program)
    own_keys = frozenset(key for key in keys if re.fullmatch(provider.own_key, key))
    return [Destination(provider, name, None, own_keys) for name in provider.url_variables[: provider.set_by_default]]


def _from_file(
    provider: Provider, path: Path, environment: Variables, files: Files, program: RelayedProgram
) -> list[Destination]:
    """A key in the file belongs to its base URL. Any other goes there only if the program loads the file."""
    urls, beside = _urls(provider, files[path]), _keys(provider, files[path])
    variable = next(iter(urls))
    for other, variables in files.items():
        other_urls = _urls(provider, variables)
        if other_urls != urls and (other_urls or _keys(provider, variables) - beside):
            raise _Doubt(f"{path} and {other} disagree on {variable}. Export the one that holds")
    keys = _keys(provider, environment, *files.values())
    if (not keys or keys != beside) and not program.mentions(_LOADS_DOTENV):
        raise _Doubt(f"{path} sets {variable}, and the command may not load it. Export {variable}")
    return [Destination(provider, variable, url, keys or None) for variable, url in urls.items()]


def _check_own_host(provider: Provider, environment: Variables, files: Files, program: RelayedProgram) -> None:
    """With a key and no base URL, a program may still have a host of its own to fall back on."""
    cure, key_variable = f"Export {provider.url_variables[0]}", provider.key_variables[0]
    for source in [environment] if environment.get(key_variable) else files.values():
        key = source.get(key_variable, "").strip()
        if key and not re.fullmatch(provider.own_key, key):
            raise _Doubt(f"{key_variable} does not look like a key for {provider.origin}. {cure}")
    if not any(re.fullmatch(provider.own_key, key) for key in _keys(provider, environment, *files.values())):
        raise _Doubt(f"no key looks like one for {provider.origin}. {cure}")
    names = "|".join(name.replace("_", "[-_]") for name in provider.url_variables)
    is_prefixed = any(name.endswith(provider.url_variables) and value for name, value in environment.items())
    if is_prefixed or program.mentions(rf"(?i)(?:{names})\W[^\n]{{0,12}}(?!{re.escape(provider.origin)})https?://"):
        raise _Doubt(f"the command has a base URL of its own. {cure}")
    if provider.name == "anthropic" and program.mentions(_AGENT_SDK) and _has_policy(environment):
        raise _Doubt("with a base URL, Claude would skip your organisation's policy. Start `claude` through PATH")


def _check_reach(destination: Destination, network: Variables) -> None:
    try:
        parts = urlsplit(destination.url or destination.provider.origin)
        is_plain = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_plain = False
    if not is_plain:
        raise _Doubt(f"{destination.variable} is no http or https URL. Correct it")
    if "@" in parts.netloc:
        raise _Doubt(f"{destination.variable} holds a user's name. Give the credential as a key")
    proxy = proxy_for(parts.scheme, parts.netloc, network)
    if proxy and not proxy.lower().startswith(("http://", "https://")):
        raise _Doubt(f"the relay cannot use a {proxy.partition(':')[0]} proxy. Set HTTPS_PROXY to an HTTP proxy")


def _urls(provider: Provider, variables: Variables) -> dict[str, str]:
    return {name: url for name in provider.url_variables if (url := variables.get(name, "").strip())}


def _keys(provider: Provider, *sources: Variables) -> frozenset[str]:
    keys = (source[name].strip() for source in sources for name in source if name.startswith(provider.key_variables))
    return frozenset(key for key in keys if key and not key.startswith(_LOGIN_TOKEN))


def _may_use_login(environment: Variables, program: RelayedProgram) -> bool:
    """With no key, the Agent SDK takes the login that Claude has stored, and its hooks meter it."""
    tokens = (environment.get(name, "") for name in ("CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_AUTH_TOKEN"))
    return any(token.startswith(_LOGIN_TOKEN) for token in tokens) or program.mentions(_AGENT_SDK)


def _has_policy(environment: Variables) -> bool:
    """Whether Claude keeps settings that it fetched from the user's organisation."""
    folder = environment.get("CLAUDE_CONFIG_DIR") or os.path.join(environment.get("HOME", "/"), ".claude")
    with suppress(OSError):
        return os.path.getsize(os.path.join(folder, "remote-settings.json")) > len("{}\n")
    return False


def _expanded(written: Variables, environment: Variables) -> dict[str, str]:
    """A file's variables with each `${NAME}` filled in, as `load_dotenv()` does it."""
    values: dict[str, str] = {}
    for name, value in written.items():
        values[name] = "".join(atom.resolve({**values, **environment}) for atom in parse_variables(value))
    return values
