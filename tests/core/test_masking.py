"""What is hidden, what is left readable, and what a later process can still find."""

import base64
import json
import random
import time
from urllib.parse import quote, quote_plus

import pytest

from loopguard.core.events import Asked, RunStarted
from loopguard.core.secrets import Mask, is_secret_file, is_secret_name, named_arguments, secrets_in
from loopguard.core.words import cut_to_bytes

BODY = "Zq8" * 12  # joined to a prefix only here, so that no scanner takes this file for a leak
VALUE = "correct-Horse-battery-9"


def knowing(**variables):
    mask = Mask()
    mask.learn(secrets_in(variables.items()))
    return mask


def later(mask, *events):
    """The mask of a process that has only the journal."""
    values = [*mask._values, *(piece for event in events for piece in mask.fragments(event))]
    other = Mask()
    other.fingerprints = mask.new_fingerprints(values, "salt")
    return other


@pytest.mark.parametrize(
    "text",
    [
        *(f"got {prefix}{{}} back" for prefix in ("ghp_", "github_pat_", "sk-ant-api03-", "sk-proj-", "glpat-")),
        *(f"got {prefix}{{}} back" for prefix in ("xoxb-", "sk_live_", "npm_", "hf_", "AIza", "eyJhbGciOiJ9.")),
        "postgres://app:{}@db/main",
        "redis://:p@{}@db:6379",
        "postgres://app:{}…",
        "git clone https://{}@example.invalid/a.git",
        "https://example.invalid/v1?a=1&key={}&b=2",
        "curl -H 'Authorization: Bearer {}' x",
        '{{"authorization": "Basic {}"}}',
        "curl -H 'x-api-key: {}' x",
        "curl -u me:{} x",
        "DB_PASSWORD={} make",
        "tool --api-key {} go",
        "connect(password='{}')",
        "-----BEGIN RSA PRIVATE KEY-----\nabc\n{}\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_a_shape_is_hidden_without_knowing_the_value(text):
    masked = Mask().text(text.format(BODY))
    assert "Zq8" not in masked and masked.count("[masked]") == 1
    assert Mask().text(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        "FAILED tests/test_token.py::test_password_reset - AssertionError: assert 401 == 200",
        "token = get_token(request); password: required; max_tokens=200000; secret = secrets.token_hex(16)",
        'curl -H "Authorization: Bearer $TOKEN" https://u:${PASS}@host http://localhost:8080/a@b ssh://git@host/x',
        "commit 9fceb02d0ae598e95dc970b74767f19372d61af8 risk-assessment-for-the-new-task-2 sk-learn-is-a-nice-library",
        "GITHUB_TOKEN=$(gh auth token) TOKEN_FILE=/run/token1 --token-limit 100000 tokens: 1234567",
        "tests/test_token.py:12: in test_token",
        "SyntaxError: Unexpected token: identifier; Authorization: required; authorization: permission denied",
    ],
)
def test_ordinary_text_stays(text):
    assert Mask().text(text) == text


@pytest.mark.parametrize("joint", [";", "|", "$(", "`", " ", "\n", "&&"])
def test_a_shape_hides_no_second_command_from_the_person_who_approves(joint):
    for start in ("API_TOKEN=abc12345", "curl -H Authorization:abc12345", "curl http://a:abc12345"):
        assert "./wipe" in Mask().text(f"{start}{joint}./wipe @host")


def test_which_variables_are_secret():
    secret = "ANTHROPIC_API_KEY PGPASSWORD DB_PASS MYSQL_PWD SECRET_KEY_BASE npm_config__authToken SLACK_WEBHOOK_URL"
    plain = "PWD OLDPWD SSH_AUTH_SOCK GIT_AUTHOR_NAME TOKEN_FILE MAX_TOKENS KEYBOARD STRIPE_PUBLIC_KEY GIT_CONFIG_KEY_0"
    assert [name for name in f"{secret} {plain}".split() if is_secret_name(name)] == secret.split()
    obvious = {"POSTGRES_PASSWORD": "postgres", "AUTH": "true", "SSL_KEY": "/etc/ssl/a.key", "TOKEN": "${OTHER}"}
    assert secrets_in(obvious.items()) == {}
    assert secrets_in([("DATABASE_URL", "pg://a:p%40ssw0rd@h")]).keys() == {"p%40ssw0rd", "p@ssw0rd"}
    line = ["env", "A_TOKEN=abcdefg", "agent", "--api-key", "hijklmn", "--model", "opqrstu"]
    assert secrets_in(named_arguments(line)) == {"abcdefg": "A_TOKEN", "hijklmn": "api-key"}


def test_which_files_are_secret():
    names = [".env", "a/.env.local", "deploy/id_rsa", "tls.PEM", ".env.example", "id_rsa.pub", "secrets.py", "env.py"]
    assert [name for name in names if is_secret_file(name)] == names[:4]


def test_a_value_is_hidden_in_each_spelling_and_by_its_fingerprint():
    value = 'pä\'ss "wörd"/9x\\y'
    mask = knowing(DB_PASSWORD=value)
    for spelling in (value, json.dumps(value)[1:-1], repr(value)[1:-1], quote(value, safe="")):
        for one in (mask, later(mask)):
            assert one.text(f"é\udc80 {spelling}!") == "é\udc80 [masked DB_PASSWORD]!"


def in_base64(text, encode=base64.b64encode):
    return encode(text.encode()).decode()


ENCODINGS = {
    "a header": lambda value: f"X-Upstream: Basic {in_base64(f'me:{value}')}",
    "a Secret": lambda value: f"data:\n  db: {in_base64(value)}\n",
    "a path": lambda value: f"GET /v1/{in_base64(f'é{value}?', base64.urlsafe_b64encode)}/x",
    "wrapped": lambda value: in_base64("x" * 50 + value, base64.encodebytes),
    "twice": lambda value: in_base64(json.dumps({"auth": in_base64(f"u:{value}")})),
    "a URL": lambda value: f"GET /login/{quote(value)}/x",
    "a form": lambda value: f"a=1&p={quote_plus(value)}&b=2".replace("%2F", "%2f"),
}


@pytest.mark.parametrize("encoded", ENCODINGS.values(), ids=ENCODINGS)
def test_an_encoded_value_is_hidden_also_by_its_fingerprint(encoded):
    """Two secrets that differ in each character leave the same text, so nothing of either shows."""
    shown = []
    for value in ("pä ss+w/rd?>>>~9xQ", "Zö Kq/Y ab~?~<>7+m"):
        mask = knowing(A_SECRET=value)
        shown += [mask.text(encoded(value)), later(mask).text(encoded(value))]
    assert len(set(shown)) == 1 and shown[0].count("[masked A_SECRET]") == 1


def test_an_encoded_shape_is_hidden_and_the_rest_of_its_stretch_is_not():
    rest = in_base64("; ./wipe --all")
    assert Mask().text(f"echo {in_base64(f'ghp_{BODY}Zq')}{rest} | sh") == f"echo [masked]{rest} | sh"


@pytest.mark.parametrize(
    "cut",
    [
        *(f"ran {VALUE[:7]}{mark}" for mark in ("…", "...", " […cut…] ")),
        *(f"{mark}{VALUE[-7:]} was wrong" for mark in ("", "a…", "a...", "a […cut…] ")),
        f"it said: {VALUE[-14:]}.",
        f"sent {in_base64(VALUE)[:20]}",
        cut_to_bytes(f"ran {VALUE}", 14),
    ],
)
def test_a_value_that_was_cut_off_before_it_was_recorded(cut):
    mask, event = knowing(A_SECRET=VALUE), Asked("decision", cut)
    assert "[masked A_SECRET]" in mask.text(cut)
    assert later(mask, event).text(cut) == mask.text(cut)


def test_a_word_that_begins_a_value_is_hidden_only_where_it_was_cut():
    mask = later(knowing(A_SECRET=VALUE), Asked("decision", "it is correct..."))
    assert mask.text("correct, correct...") == "correct, [masked A_SECRET]"


def test_a_fingerprint_holds_no_part_of_the_value_and_is_made_once():
    mask = knowing(A_SECRET=VALUE)
    mask.fingerprints = later(mask).fingerprints
    assert not any(VALUE[start : start + 3] in repr(mask.fingerprints) for start in range(len(VALUE) - 2))
    assert mask.new_fingerprints([VALUE], "other salt") == []


def test_a_copy_is_masked_but_for_the_names_that_programs_need():
    started = RunStarted("run", f"/srv/{VALUE}", "default", ["agent", VALUE], {VALUE: [{"a": VALUE}], "turns": 3})
    shown = knowing(A_SECRET=VALUE).over(started)
    hidden = "[masked A_SECRET]"
    assert shown == started._replace(command=["agent", hidden], caps={hidden: [{"a": hidden}], "turns": 3})
    assert started.command[1] == VALUE


def test_no_text_makes_the_search_quadratic():
    pieces = ["://", "a:", "token=", "eyJ", "sk-", "PRIVATE KEY-----", "authorization:", "--", "bearer ", "é" + VALUE]
    pieces += ["%25", in_base64(f"{VALUE} "), "a" * 61 + " "]
    rng, mask = random.Random(0), later(knowing(A_SECRET=VALUE))

    def seconds(count):
        texts = [piece * count for piece in pieces] + ["".join(rng.choices(pieces, k=count))]
        began = time.process_time()
        for text in texts:
            mask.text(text)
        return time.process_time() - began

    seconds(1)
    assert seconds(16_000) < 24 * seconds(2_000)
