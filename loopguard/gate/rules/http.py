"""Requests that write to another host, or that are billed."""

import re
from collections.abc import Sequence

from loopguard.gate.calls import Held
from loopguard.gate.places import Disk, host_of, is_loopback
from loopguard.gate.rules import files
from loopguard.shell.model import DOWNLOADED, UNKNOWN, Command, Options

METHODS = ("GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE")
_READING = ("GET", "HEAD", "OPTIONS", "PROPFIND", "TRACE")
_QUERY = re.compile(r"""["']query["']\s*:\s*["']\s*(?:query\b|\{)""")  # GraphQL reads by POST
_SEARCH = re.compile(r"[^?#]*/(?:_search|_count|_msearch)(?:\?|$)|https://api\.osv\.dev/")
_SENDS_ON_GET = re.compile(r"api\.telegram\.org/bot[^/]*/send|slack\.com/api/chat\.|/trigger/[^/]+/with/key/")
# A request that writes to one of these is spend. A name covers its subdomains.
_PAID_HOSTS = """
api.openai.com openai.azure.com api.anthropic.com generativelanguage.googleapis.com aiplatform.googleapis.com
openrouter.ai api.mistral.ai api.cohere.com api.cohere.ai api.groq.com api.together.xyz api.deepseek.com api.x.ai
api.perplexity.ai api.fireworks.ai api.replicate.com api.elevenlabs.io api.stability.ai fal.run api.runpod.io
api.stripe.com paypal.com api.coinbase.com
"""
_METADATA = ("169.254.169.254", "metadata.google.internal", "169.254.170.2")

_CURL_BODY = "-d --data --data-raw --data-binary --data-urlencode --data-ascii --json -F --form --form-string"
_CURL_VALUED = f"""{_CURL_BODY} -X --request -T --upload-file -H --header -o --output -u --user -A --user-agent -e
--referer -b --cookie -c --cookie-jar -w --write-out -m --max-time --connect-timeout --retry --retry-delay
--retry-max-time -x --proxy --noproxy --url --cacert --capath --cert -E --key -K --config -D --dump-header -r --range
--resolve --connect-to --unix-socket --limit-rate --max-redirs --proto --oauth2-bearer --aws-sigv4 --output-dir -Q
--quote --mail-from --mail-rcpt --interface --trace --trace-ascii --stderr -C -y -Y -z -U --url-query --netrc-file"""
_WGET_BODY = "--post-data --post-file --body-data --body-file"
_WGET_VALUED = f"{_WGET_BODY} --method --header -O -o -P -T -t -U -e --output-document --user --password --timeout"


def request(program: str, method: str, urls: Sequence[str], body: str = "") -> None:
    """Hold a request that writes to another host, or that fetches the machine's cloud credentials."""
    for url in urls or [UNKNOWN]:
        host = host_of(url)
        if host in _METADATA and re.search("credentials|token", url):
            raise Held(f"{program} asks the cloud for this machine's credentials", "missing")
        is_query = method == "POST" and (_SEARCH.match(url) or (_QUERY.search(body) and "mutation" not in body))
        if is_loopback(url) or is_query or (method in _READING and not _SENDS_ON_GET.search(url[:500])):
            continue
        if any(f".{host}".endswith(f".{paid}") for paid in _PAID_HOSTS.split()):
            raise Held(f"{program} calls {host}, which is billed outside the cost cap", "spend")
        raise Held(f"{program} sends a {method} to {'a host that the gate cannot tell' if host == UNKNOWN else host}")


def _curl(command: Command, disk: Disk) -> None:
    options = Options(command.args, _CURL_VALUED)
    method = "POST" if options.has(f"{_CURL_BODY} -Q --quote --mail-rcpt") and not options.has("-G --get") else "GET"
    method = options.value("-X --request") or ("PUT" if options.has("-T --upload-file") else method)
    urls = options.operands + options.values("--url")
    # Beside a full URL, other operands may be the values of unknown options.
    urls = [url for url in urls if "://" in url] or [url for url in urls if not url.isdecimal()]
    if not options.has("--unix-socket"):
        request("curl", method.upper(), urls, " ".join(options.values(_CURL_BODY)))
    _save(options.values("-o --output"), urls, command, disk)


def _wget(command: Command, disk: Disk) -> None:
    options = Options(command.args, _WGET_VALUED)
    method = options.value("--method") or ("POST" if options.has(_WGET_BODY) else "GET")
    request("wget", method.upper(), options.operands, " ".join(options.values(_WGET_BODY)))
    _save(options.values("-O --output-document"), options.operands, command, disk)


def _save(targets: list[str], urls: list[str], command: Command, disk: Disk) -> None:
    for word in targets:
        files.write(word, command.scope, disk, UNKNOWN if all(map(is_loopback, urls)) else DOWNLOADED)


def _httpie(command: Command, disk: Disk) -> None:
    options = Options(command.args, "-a --auth -A --auth-type -o --output -p --print --session --timeout --raw")
    words = options.operands
    if not words or options.has("--offline"):
        return
    method = words.pop(0).upper() if len(words) > 1 and words[0].isalpha() and words[0] != "localhost" else None
    has_body = any(re.match(r"[^=:@]+(?::=|=(?!=)|@)", item) for item in words[1:])
    is_fed = (command.stdin and not options.has("-I --ignore-stdin")) or options.has("--raw")
    request(command.program, method or ("POST" if has_body or is_fed else "GET"), words[:1])


def _socket(command: Command, disk: Disk) -> None:
    options = Options(command.args, "-w -p -q -i -s")
    if command.stdin and command.stdin.strip() and not options.has("-z -l -U") and options.operands:
        host = options.operands[0]
        if not is_loopback(host) and not command.stdin.startswith(_READING):
            raise Held(f"{command.program} sends data to {host}")


def _api(command: Command, disk: Disk) -> None:
    """`gh api` is a GET until it is given a method or a field."""
    fields = "-f -F --field --raw-field --input"
    options = Options(command.args, f"-X --method -H --header -q --jq -t --template --hostname {fields}")
    if options.operands[:1] != ["api"]:
        return
    method = (options.value("-X --method") or ("POST" if options.has(fields) else "GET")).upper()
    if "graphql" in options.operands:
        query = [disk.input(value.rpartition("@")[2], command) or value for value in options.values(fields)]
        method = "mutation" if re.search(r"\bmutation\b", " ".join(query)) else "GET"
    if method not in ("GET", "HEAD"):
        raise Held(f"{command.program} api sends a {method} to the code host")


CHECKS = {
    "curl curlie": _curl,
    "wget": _wget,
    "http https xh xhs": _httpie,
    "nc ncat netcat telnet": _socket,
}
CLIENT_CHECKS = {"gh glab hub": _api}  # for one subcommand; the others are judged by their verbs
