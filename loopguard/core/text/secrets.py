"""What counts as a secret: by the name of its variable or file, or by its shape in a text."""

import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from urllib.parse import unquote

SHORTEST = 6  # a shorter value would be found in ordinary words

_SECRET_WORDS = """secret secrets token password passwd passphrase pass pwd pw key keys apikey credential credentials
creds auth authorization cookie pat salt pepper dsn webhook senha"""
_SECRET_ENDINGS = ("password", "passwd", "secret", "token", "apikey")  # PGPASSWORD, NGROK_AUTHTOKEN
# A last word that makes the variable a fact about a secret: TOKEN_FILE, AUTH_METHOD.
_FACTS = """file path dir sock socket name id user username email type method mode provider backend algorithm alg format
header prefix limit length size count ttl timeout expiry expires expiration enabled required host domain port url uri
endpoint issuer audience region version command cmd helper store env"""
_NOT_SECRET = "public publishable site primary foreign sort partition cache gpg max"
_PLACEHOLDERS = """password passwd secret changeme change-me change_me example default enabled disabled required
optional placeholder undefined development testing postgres localhost string"""

_SECRET_FILES = """.env .env.* *.env .envrc .dev.vars .netrc .npmrc .pypirc .pgpass .htpasswd .git-credentials id_rsa
id_dsa id_ecdsa id_ed25519 *.pem *.key *.p12 *.pfx *.jks *.keystore *.kdbx *.ppk *.tfvars *.tfstate *.tfstate.backup
credentials credentials.json credentials.y*ml secrets.json secrets.y*ml secrets.toml client_secret*.json
service?account*.json kubeconfig"""
_TEMPLATES = (".example", ".sample", ".template", ".dist")

_VALUE = r"[\w.~+/=!@#%^*-]"  # no character with which a shell starts another command, so that a mask hides none
_URL_PASSWORD = r"""://[^\s/:@'"]{0,200}:(?![$\[{<]|\d{1,5}[…?#,])((?:(?!\$\(|&&)[^\s/'"`;|<>…]){1,500})(?:@|…)"""
_HEADER = r"""(?i:authorization)\\?["']?\s?[:=,]\s?\\?["']?"""
_NAMED = r"(?:password|passwd|passphrase|secret|token|(?:api|access|secret|private|account)[_-]?key)"
_NAME_WORDS = "passw passphrase secret token _key -key apikey accesskey privatekey accountkey"

# Each is tried only on a text that holds one of its words. Group 1 is the secret.
_SHAPES = (
    ("://", _URL_PASSWORD),
    ("://", r"://([\w-]{20,500})@"),  # a token in the place of the user
    ("://", rf"(?i)[?&](?:key|sig|signature|x-amz-signature|auth)=({_VALUE}{{12,}})"),
    ("hooks.slack.com discord", r"(?:slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]{12,})"),
    ("authorization", rf"{_HEADER}(?i:basic|bearer|token|digest|bot|apikey|key) ({_VALUE}{{6,}})"),
    ("authorization", rf"{_HEADER}((?={_VALUE}{{0,64}}\d){_VALUE}{{8,}})"),
    ("bearer", rf"(?i)\bbearer ((?=[a-z_.-]{{0,64}}\d){_VALUE}{{12,}})"),
    ("cookie:", rf"(?i)\bcookie: ?[\w.-]{{1,64}}=({_VALUE}{{12,}})"),
    ("curl", rf"""\s(?:-u|--user)[ =]?["']?[\w.@-]{{1,100}}:({_VALUE}{{4,}})"""),
    # API_KEY=VALUE and --password=VALUE
    (
        _NAME_WORDS,
        rf"""(?:{_NAMED.upper()}|--[a-z-]{{0,30}}{_NAMED})=["']?(?![/.~])({_VALUE}{{6,}}+)(?!\()""",
    ),
    # `password: VALUE`, `token = "VALUE"` and `--token VALUE`. Without a digit it is most likely code or prose.
    (
        _NAME_WORDS,
        rf"""(?i)(?:{_NAMED}\\?["']? ?[:=] ?|--[a-z-]{{0,30}}{_NAMED} )\\?["']?(?![/.~]|\d+\b)"""
        rf"((?={_VALUE}{{0,64}}\d){_VALUE}{{6,}}+)(?![(\[])",
    ),
    ("private key", r"PRIVATE KEY(?: BLOCK)?-----((?:(?!-----)[\w\s+/=:,\\-]){16,}+)"),
    ("sk-", r"(?<![\w-])(sk-(?=[a-z_-]{0,64}[A-Z\d])(?:[\w-]{20,}|[\w-]{8,}(?=…)))"),
    ("_live_ _test_ whsec_", r"\b((?:[sr]k_(?:live|test)|whsec)_[A-Za-z\d]{10,})"),
    ("ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", r"((?:gh[pousr]_|github_pat_)\w{8,})"),
    ("glpat- xox xapp- pypi-age", r"((?:glpat|xox[abeprs]|xapp|pypi(?=-AgE))-[\w-]{10,})"),
    ("npm_ hf_ gsk_ xai- dop_v1_ shpat_", r"\b((?:npm_|hf_|gsk_|xai-|dop_v1_|shpat_)[A-Za-z\d]{30,})"),
    ("akia asia", r"\b(A[KS]IA[A-Z\d]{16})\b"),
    ("aiza ya29. gocspx- hvs. dckr_pat_", r"\b((?:AIza|ya29\.|GOCSPX-|hvs\.|dckr_pat_)[\w-]{20,})"),
    ("sg.", r"\b(SG\.[\w-]{16,}\.[\w-]{16,})"),
    ("age-secret-key-", r"(AGE-SECRET-KEY-1[A-Z\d]{20,})"),
    (":aa", r"(?<!\d)(\d{8,10}:AA[\w-]{30,})"),  # a Telegram bot
    ("eyj", r"(?<![\w-])(eyJ[\w-]{8,}+\.[\w-]{8,}+(?:\.[\w-]*)?)"),  # a JSON web token
)
_SHAPES_BY_WORD = [(word, shape) for words, shape in _SHAPES for word in words.split()]


def shaped_secrets(text: str) -> Iterator[tuple[int, int]]:
    """Where the text holds a password in a URL or a header, or a token of a well-known shape."""
    lowered = text.lower()
    for shape in {shape for word, shape in _SHAPES_BY_WORD if word in lowered}:
        for found in re.finditer(shape, text):
            yield found.span(1)


def is_secret_name(name: str) -> bool:
    """Whether a variable, flag or JSON key of this name is likely to hold a secret."""
    words = [word.lower() for word in re.findall(r"[a-z]+|[A-Z]+(?![a-z])|[A-Z][a-z]+", name)]
    if words in ([], ["pwd"], ["key"], ["keys"]) or words[:2] == ["git", "config"]:
        return False
    if set(words) & set(_NOT_SECRET.split()):
        return False
    if words[-1] in _FACTS.split():
        return "webhook" in words and words[-1] == "url"
    return any(word in _SECRET_WORDS.split() or word.endswith(_SECRET_ENDINGS) for word in words)


def is_secret_file(path: str) -> bool:
    """Whether a file of this name is likely to hold secrets, whatever they look like."""
    name = path.rpartition("/")[2].lower()
    return not name.endswith(_TEMPLATES) and any(fnmatchcase(name, glob) for glob in _SECRET_FILES.split())


def secret_file_patterns() -> list[str]:
    """The same files as lines of a `.gitignore`."""
    return [*_SECRET_FILES.split(), *(f"!*{ending}" for ending in _TEMPLATES)]


def secrets_in(variables: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The secret values among these names and values, each with its variable's name."""
    found = {}
    for name, value in variables:
        values = [value.strip()] if is_secret_name(name) else []
        if "://" in value and "@" in value:
            passwords = re.findall(_URL_PASSWORD, value)
            values += [*passwords, *map(unquote, passwords)]
        found.update({secret: name for secret in values if _is_worth_hiding(secret, name)})
    return found


def named_arguments(argv: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The names and values in a command line: `NAME=VALUE`, `--flag=VALUE` and `--flag VALUE`."""
    for before, word in zip(["", *argv], argv, strict=False):
        name, equals, value = word.partition("=")
        if equals and re.fullmatch(r"[\w.-]+", name):
            yield name.lstrip("-"), value
        if before.startswith("--") and "=" not in before and not word.startswith("-") and " " not in word:
            yield before.lstrip("-"), word


def _is_worth_hiding(value: str, name: str) -> bool:
    """Hiding `postgres` or a path wherever it stands would spoil a report and protect nothing."""
    is_path = value.startswith(("/", "./", "~/")) and re.fullmatch(r"[a-z\d_./~-]+", value) is not None
    is_reference = re.fullmatch(r"\$\{\w+\}|\$[A-Z_]+", value) is not None
    is_obvious = value.lower() in _PLACEHOLDERS.split() or value.lower() in name.lower()
    return len(value) >= SHORTEST and not (is_path or is_reference or is_obvious)
