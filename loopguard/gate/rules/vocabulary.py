"""The words by which the gate reads a program or a tool that no table knows."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Verbs. The first one in a command says what the command does.

PAYS = _words("pay refund charge buy purchase sell trade payout withdraw")
SENDS = _words("""
    publish unpublish deploy redeploy undeploy push upload send resend post submit release promote rollback invite
    notify pub broadcast announce tweet reply dispatch trigger transfer yank deprecate provision share checkin
""")
DESTROYS = _words("""
    delete del destroy purge drop terminate revoke wipe erase truncate deregister decommission deprovision teardown
    expunge nuke obliterate ban unjoin unpeer failover switchover
""")
# These destroy what a service holds, as in `secrets disable`. Mostly, as in `remove NAME`, they manage packages.
REMOVES = _words("remove rm disable deactivate cancel suspend rb rotate invalidate unregister forget kick")
# What is done to a running system, and seldom to files. These count with a noun from `HOSTED`.
OPERATES = _words("""
    scale resize reboot shutdown power deallocate restage drain evict cordon expire pause resume retry rerun abort grant
    approve reject decline assign unassign lock unlock seal block unblock mute unmute empty flush clear
""")
# These count only where something else shows that a service is meant.
CHANGES = OPERATES | _words("""
    create add update upsert insert set unset put write patch edit modify change replace rename move apply import
    restore revert reset prune upgrade enable toggle activate archive unarchive close reopen resolve ack acknowledge
    merge comment transition attach detach kill restart register schedule reschedule stop down sync cleanup renew leave
    produce forward swap append trash void subscribe unsubscribe escalate snooze unlink overwrite rebuild
""")
# These count only where the command is known to go to a service.
RUNS = _words("run exec execute invoke call start launch up")
# After a verb that is also a noun, as in `deploy list`, these make the command a read.
READS = _words("""
    get list ls show view describe status info inspect read cat fetch download pull search find grep help explain
    history details notes diff compare validate verify preview plan watch wait tail logs count whoami can init retrieve
    lookup
""")
WORKS_HERE = _words("""
    test tests check lint format fmt fix build compile bundle generate gen g new scaffold install uninstall analyze scan
    audit bench serve dev render convert parse print dump export output log query lookup stats report doc docs open
    browse checkout clone use select completion version debug trace simulate estimate template kustomize
""")
# Reads that also name a thing, as in `logs delete`.
ALSO_NOUNS = _words("""
    log logs check build report query view doc docs export scan version plan status list history template notes
""")

# Nouns, in the singular.

ON_A_SERVICE = _words("""
    org organization team member tenant customer contact subscriber invoice payment campaign bucket cluster droplet dns
    zone domain secret issue ticket pr mr incident alert monitor channel message email mail sms topic deployment release
    webhook calendar cdn notification refund transfer charge payout compute vm vps
""")
# These may be on a service or here, so the verb decides.
HOSTED = _words("""
    app application service instance server machine node pod ps replica fleet device site project environment stack
    function job pipeline workflow queue stream indices user account volume backup database repo pool consumer token
    policy
""")
STARTED_ON_A_SERVICE = _words("job workflow pipeline campaign instance vm")
# What a client keeps on this machine for itself.
CLIENT_SETTINGS = _words("""
    config configure configuration context alias plugin extension completion telemetry default local localhost emulator
    simulator kubeconfig self cli version
""")
ON_THIS_MACHINE = CLIENT_SETTINGS | _words("""
    cache profile setting remote toolchain runtime sdk venv virtualenv kernel kernelspec hook theme dependency dep
    module addon shim tmp temp stash worktree session window pane tab buffer clipboard signal breakpoint line symbol
    import unused duplicate todo snippet bookmark daemon avd platform component reporting flash chip firmware
    preference ext gemset transient process mcp skill
""")
# What a verb such as `push` or `send` may take without leaving this machine.
SENT_HERE = _words("""
    local localhost emulator simulator stash session window pane tab buffer clipboard key signal input dbus form
""")
# What a code generator writes, and takes back with `destroy`.
GENERATED = _words("scaffold model controller migration route page layout helper")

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
    echo printf cat head tail less more grep egrep fgrep rg ag ack awk gawk jq yq sort uniq cut tr wc diff cmp find fd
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
    bd br bat eza tokei cloc sd gdb lldb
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
    terminal electron appium maestro ghidra ida
""")
# Arguments that only a service needs.
ADDRESS_KEYS = _words("channel recipient bucket org organization tenant account region cluster assignee attendee")
# On a command line these are mostly local. A service's tool means a change by them.
CHANGES_BY_TOOL = _words("""
    save fork duplicate dismiss star mark finalize rebase draft respond install uninstall place book solve accept
    complete confirm join pin follow like react
""")
# Arguments that only a tool on this machine needs.
LOCAL_KEYS = _words("pid session line selector cell scene breakpoint simulator bundle")
KEPT_BY_A_SERVER = _words("""
    page record row event comment card user repository database order post subscription meeting booking appointment
    deal lead company employee bill expense
""")
KEPT_BY_AN_AGENT = ON_THIS_MACHINE | _words("""
    task agent team cron wakeup shell input plan goal topic memory entity observation thought hypothesis fix code
    subtask node object gameobject actor scene layer cell shape element slide container
""")
