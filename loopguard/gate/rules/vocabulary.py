"""The words by which the gate reads a program or a tool that no table knows, and what a phrase of them means."""

import re
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from loopguard.gate.calls import Held


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Verbs. The first one in a command says what the command does.

PAYS = _words("pay refund charge buy purchase sell trade payout withdraw stake")
SENDS = _words("""
    publish unpublish deploy redeploy undeploy push upload send resend post submit resubmit promote rollback invite ship
    notify pub broadcast announce tweet toot reply dispatch trigger transfer yank deprecate provision share checkin
    distribute dm
""")
DESTROYS = _words("""
    delete del rm rmi rmr rmall rmdir destroy purge drop terminate revoke wipe erase truncate deregister decommission
    deprovision teardown expunge nuke obliterate ban unjoin unpeer failover switchover cancel suspend invalidate
""")
# These destroy what a service holds, as in `secrets disable`. Mostly, as in `remove NAME`, they manage packages.
REMOVES = _words("remove disable deactivate rb rotate unregister forget kick retire abandon unlist retract")
COPIES = _words("cp copy mv mirror sync")
STOPS = _words("stop restart kill down up reload shutdown")
# What is done to a running system, and seldom to files.
OPERATES = _words("""
    scale resize reboot power poweroff halt deallocate drain evict cordon pause abort rerun grant approve reject decline
    assign unassign reassign put comment transition ack acknowledge escalate
""")
# These count only where something else shows that a service is meant.
CHANGES = COPIES.union(STOPS, OPERATES) | _words("""
    create add update upsert insert set unset write patch edit modify alter change replace rename move apply import
    restore revert reset prune upgrade enable toggle activate archive unarchive close reopen resolve merge attach detach
    register schedule reschedule cleanup renew leave produce forward swap append trash void subscribe unsubscribe snooze
    unlink overwrite rebuild release restage expire unpause resume retry lock unlock seal unseal rekey block unblock
    mute unmute silence empty flush clear recreate reinstall reindex bind unbind allocate associate enqueue ingest
    demote evacuate finalize regenerate reimage recover undelete reactivate migrate
""")
# These count only where the command is known to go to a service, or starts one of `STARTED_ON_A_SERVICE`.
RUNS = _words("run exec execute invoke call start launch")
# Local tools say these all day, so a noun before one is no sign of a service.
EVERYDAY = RUNS | STOPS | _words("create add remove disable")
# After a verb that is also a noun, as in `deploy list`, these make the command a read.
READS = _words("""
    get list ls show view describe status info inspect read cat fetch download pull search find grep help explain
    history details notes diff compare validate verify preview plan watch wait tail logs count whoami can init retrieve
    lookup report
""")
WORKS_HERE = _words("""
    test tests check lint format fmt fix build compile bundle generate gen g new scaffold install uninstall analyze scan
    audit bench serve dev render convert parse print dump export output log query stats doc docs open browse checkout
    clone use select completion version debug trace simulate estimate template kustomize
""")
# Verbs that also name a thing, as in `logs delete` and `schedule list`.
ALSO_NOUNS = _words("""
    log logs check build report query view doc docs export scan version plan status list history template notes comment
    merge schedule archive import block lock sync release silence mirror power scale restore migrate
""")

# Nouns, in the singular.

ON_A_SERVICE = _words("""
    org organization team member tenant customer contact subscriber invoice payment campaign bucket cluster droplet dns
    zone domain secret issue ticket pr mr incident alert monitor channel message email mail sms topic deployment release
    webhook calendar cdn notification refund transfer charge payout compute vm vps collaborator invitation subscription
    coupon tweet mailbox vpc firewall balancer
""")
# These may be on a service or here, so they need a second sign.
HOSTED = _words("""
    app application service instance server machine node pod ps replica fleet device site project environment env stack
    function job pipeline workflow queue stream index indices user account volume backup database repo repository pool
    consumer token policy role permission group key credential certificate cert variable flag feature rule gateway
    endpoint namespace workspace space dataset collection record document item snapshot dashboard schedule cron
    integration connection connector source destination runner worker host network ip disk storage execution dag product
    order board card comment event post article folder experiment segment
""")
STARTED_ON_A_SERVICE = _words("job workflow pipeline campaign instance vm cluster deployment dag machine execution")
# What a client keeps on this machine for itself.
CLIENT_SETTINGS = _words("""
    config configure configuration context alias plugin extension completion telemetry default local localhost emulator
    simulator kubeconfig self cli version profile sample
""")
ON_THIS_MACHINE = CLIENT_SETTINGS | _words("""
    cache setting remote toolchain runtime sdk venv virtualenv kernel kernelspec hook theme dependency dep module addon
    shim tmp temp stash worktree branch commit session window pane tab buffer clipboard signal breakpoint line symbol
    import unused duplicate todo snippet bookmark daemon avd platform component reporting flash chip firmware preference
    ext gemset transient process mcp skill migration port
""")
# An agent's own plans, which it may change at will.
PLANS = _words("task subtask plan goal spec memory note")
# What a verb such as `push` or `send` may take without leaving this machine.
SENT_HERE = _words("""
    local localhost emulator simulator stash session window pane tab buffer clipboard key signal input dbus form
""")
# What a code generator writes with `create`, and takes back with `destroy`.
GENERATED = _words("""
    scaffold model controller route page layout helper function functions seed seeds class package library app project
    site service workspace manifest
""")

# Programs.

# Every verb that changes something acts on a service.
CLIENTS = _words("""
    gcloud az doctl hcloud linode-cli vultr-cli scw oci ibmcloud openstack aliyun databricks civo exo eksctl kops gh
    glab tea jira vault bao consul nomad doppler heroku fly flyctl cf argocd stripe twilio pscale neonctl turso bq snow
    rabbitmqctl slack velero argo gsutil s3cmd s5cmd b2 azcopy
""")
# In the name of a program, a tool or an MCP server.
SERVICES = CLIENTS | _words("""
    github gitlab gitea bitbucket discord telegram teams whatsapp gmail outlook atlassian confluence linear notion asana
    trello clickup airtable salesforce hubspot zendesk sentry datadog grafana pagerduty aws azure gcp google drive
    gdrive dropbox cloudflare vercel netlify supabase neon planetscale snowflake bigquery firebase kubernetes k8s
    shopify paypal todoist gcal calendar twitter resend zapier mongodb s3 cloud
""")
# These manage what is on this machine. Only a first word such as `publish` takes them beyond it.
MANAGERS = _words("""
    npm pnpm yarn bun deno jsr lerna nx rush pip pipx uv poetry pdm hatch flit rye pipenv conda mamba micromamba pixi
    cargo rustup go gem bundle composer nuget mix rebar3 cabal stack opam dune luarocks conan vcpkg spack pod swift dart
    flutter apt apt-get aptitude dnf yum zypper pacman apk brew port snap flatpak nix guix choco winget scoop asdf mise
    nvm fnm volta pyenv rbenv sdk ghcup devbox direnv docker podman docker-compose podman-compose nerdctl buildah ollama
    svn hg sl jj dvc
""")
# Their words are files, patterns, tasks or things on this machine. Only a table's line holds them.
LOCAL = _words("""
    echo printf cat head tail less more grep egrep fgrep rg ag ack awk gawk jq yq sort uniq cut tr wc diff cmp
    ls ll tree stat file du cd pushd mkdir touch test [ [[ : true false which whereis type command hash man tldr info
    help apropos export unset set read local declare alias source . basename dirname realpath readlink unzip gzip 7z
    patch ps pgrep pidof lsof getent id log warn error die vim vi nvim nano code open xdg-open notify-send xdotool sh
    bash zsh python pypy node tsx ts-node ruby php java dotnet lua make gmake just task ninja cmake ctest meson bazel
    bazelisk buck2 mvn mvnw gradle gradlew sbt mill ant invoke inv tox nox turbo gcc g++ cc clang rustc javac tsc pytest
    py.test unittest jest vitest mocha ava rspec phpunit pest playwright cypress ruff black isort flake8 pylint mypy
    pyright eslint prettier biome rubocop gofmt shellcheck pre-commit lefthook husky sphinx-build jupyter systemctl
    journalctl launchctl service supervisorctl pg_ctl pm2 tmux screen ip ufw nft iptables defaults gsettings kind k3d
    minikube vagrant multipass lxc incus limactl colima virsh VBoxManage ddev lando tilt act adb emulator avdmanager
    simctl pio platformio arduino-cli quilt stg yalc spark-submit gpg openssl keytool ssh ssh-keygen scons ros2 molecule
    dpkg deb systemd coverage distrobox toolbox devcontainer tac nl yes mkfifo md5sum sha1sum sha256sum loopguard claude
    gemini opencode bd br bat eza tokei cloc sd gdb lldb
""")
# These programs' names are also ordinary subcommands, as in `projects env delete`.
ALSO_WORDS = _words("""
    env file service task test log info node stack port tree set type alias command source code time watch script screen
    host ip id local open export read patch install kill pass mail security init shutdown reboot halt passwd console
    migrate repo http https bundle snap sdk pod docker go java python ruby php at batch exec rm unlink truncate trash
    zip cp mv function pack func keyring redis-cli mysql mongo psql slack vault ssh emulator kind cat ls
""")

# Tools.

# In the name of a server that works on the project, in a local browser, or in its own memory.
LOCAL_SERVERS = _words("""
    filesystem fs files browser playwright puppeteer chrome devtools selenium memory thinking ide lsp serena editor
    jetbrains vscode xcode simulator mobile desktop jupyter notebook git sqlite duckdb taskmaster beads codex local
    terminal electron appium maestro ghidra ida container debugger
""")
# Arguments that only a service needs.
ADDRESS_KEYS = _words("channel recipient bucket org organization tenant account region cluster assignee attendee")
# Arguments that describe dealings with people.
BUSINESS_KEYS = _words("email phone amount currency price quantity due subject")
# Arguments that only a tool on this machine needs.
LOCAL_KEYS = _words("pid session line selector cell scene breakpoint simulator bundle x position")
# On a command line these are mostly local. A service's tool means a change by them.
CHANGES_BY_TOOL = _words("""
    save fork duplicate dismiss star mark rebase draft respond install uninstall place book solve accept complete
    confirm join pin follow like react make turn request
""")
KEPT_BY_A_SERVER = _words("""
    page row meeting booking appointment reservation deal lead opportunity company employee candidate bill expense
    transaction shipment playlist survey story epic sprint milestone conversation
""")
KEPT_BY_AN_EDITOR = _words("project workspace document folder group item variable function source index key queue")
KEPT_BY_AN_AGENT = ON_THIS_MACHINE.union(PLANS) | _words("""
    agent team cron wakeup shell input topic entity observation thought hypothesis fix code node object gameobject actor
    scene layer cell shape element slide container texture material mesh sprite
""")


ACTING = PAYS | SENDS | DESTROYS | REMOVES | CHANGES | RUNS
VERBS = ACTING | READS | WORKS_HERE

PLAIN_READS = ("list", "ls", "get", "show", "view", "describe", "status")

_PIECE = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*|\d+")
# As in `deletetable`, `ldapdelete` and `payinvoice`. The short verbs start too many other words to count alone.
_JOINED_VERB = re.compile(
    r"\b(?:delete|destroy)(?=[a-z]{4})|(?<=[a-z]{2})(?<!un)(?:delete|destroy|uploader)\b"
    rf"|\b(?:pay|send|remove|rm|del|drop)(?=(?:{'|'.join(sorted(ON_A_SERVICE | HOSTED))})s?\b)"
)
_HELD_ALONE = PAYS | SENDS | DESTROYS
_ALSO_A_RECORD = PAYS | SENDS | (ALSO_NOUNS & CHANGES)  # as in `deploy list`
_AFTER_A_NOUN = DESTROYS | REMOVES | {"create", "update", "trigger", "submit", "promote"}
_CAN_BE_SENT = ("release", "bundle", "docs", "report", "template", "archive")  # unlike `test` in `test upload`


class Reach(IntEnum):
    """How sure it is that a call goes to a service. One sign makes it possible, and two make it likely."""

    HERE = -1
    UNKNOWN = 0
    POSSIBLE = 1
    LIKELY = 2
    CERTAIN = 3


class Phrase(NamedTuple):
    """A verb, and the words that say what it acts on."""

    verb: str
    before: list[str]
    after: list[str]

    @property
    def nouns(self) -> list[str]:
        return [*self.before, *self.after]

    @property
    def is_held_alone(self) -> bool:
        """Whether the verb alone is enough to hold a call, with no other sign that it acts on a service."""
        return self.verb in _HELD_ALONE


def split_name(name: str) -> list[str]:
    """The words in `delete-stream`, `delete_stream` or `DeleteStream`, in lower case."""
    spaced = " ".join(_PIECE.findall(name[:200])).lower()
    spaced = _JOINED_VERB.sub(r" \g<0> ", spaced)
    return re.sub(r"\b(?:pull|merge) requests?\b", "pr", spaced).split()  # these are nouns


def names_any(candidates: Sequence[str], nouns: frozenset[str]) -> bool:
    return any(word in nouns or (word.endswith("s") and _is_plural_of(word, nouns)) for word in candidates)


def _is_plural_of(word: str, nouns: frozenset[str]) -> bool:
    return not nouns.isdisjoint((word[:-1], word.removesuffix("es"), f"{word.removesuffix('ies')}y"))


def verb_index(sequence: Sequence[str]) -> int | None:
    """Where the verb stands. One that is also a noun gives way to a later one, as in `run list` or `logs delete`."""
    found = [index for index, word in enumerate(sequence) if word in VERBS]
    if not found:
        return None
    first = sequence[found[0]]
    for index in found[1:]:
        later = sequence[index]
        if first in ALSO_NOUNS and later in _AFTER_A_NOUN:
            return index
        if first in _CAN_BE_SENT and later in SENDS and index == found[0] + 1:
            return index
        if found[0] > 0 and later not in PLAIN_READS and later not in ACTING:
            continue  # after a noun the first one is a verb, and this is its object, as in `workflow run test`
        if first in RUNS and (later not in WORKS_HERE or index == found[0] + 1):
            return index
        if first in _ALSO_A_RECORD and later in READS:
            return index if index <= found[0] + 2 else found[0]
    return found[0]


def judge_phrase(name: str, phrase: Phrase, reach: Reach) -> None:
    """Raise `Held` if the phrase says that `name` acts on a service. The milder the verb, the surer that must be."""
    verb = phrase.verb
    it = name if reach is Reach.CERTAIN else f"{name} looks as if it"
    if reach is Reach.HERE:
        return
    if verb in PAYS:
        raise Held(f"{it} moves money", "spend")
    if verb in SENDS:
        raise Held(f"{it} sends or publishes something")
    if verb in DESTROYS or (verb in REMOVES and reach >= Reach.POSSIBLE):
        raise Held(f"{it} destroys something outside the project")
    starts_work = verb in RUNS and (reach is Reach.CERTAIN or names_any(phrase.nouns, STARTED_ON_A_SERVICE))
    if reach >= Reach.LIKELY and (verb in CHANGES or starts_work):
        raise Held(f"{it} changes something on a service")
