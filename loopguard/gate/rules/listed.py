"""The commands that their words alone decide, in the notation of `table.py`."""

_CLOUDS = "gcloud|az|doctl|hcloud|linode-cli|vultr-cli|scw|oci|ibmcloud|openstack|aliyun|databricks|civo|exo"
_TERRAFORM = "terraform|tofu|terragrunt"
_PLATFORMS = "vercel|vc|netlify|ntl|fly|flyctl|railway|firebase|wrangler|supabase|render|koyeb|modal|convex|amplify"
_ENGINES = "docker|podman|nerdctl|buildah"
_LOCAL_IMAGE = "localhost:*|localhost/*|127.0.0.1:*"
_LOCAL_CLUSTERS = ("kind-*", "k3d-*", "minikube", "docker-desktop", "rancher-desktop", "orbstack", "colima")
_LOCAL_CONTEXT = "|".join(f"--*context={name}" for name in _LOCAL_CLUSTERS)

_LOOPGUARD = """
[decision] steers loopguard, which only a person may do
loopguard approve|deny|answer|tell|skip|stop|run|resume|init|merge|clean
systemctl stop|kill|set-property|freeze ... *loopguard*
git update-ref ... refs/loopguard/*
pip|pipx uninstall ... loopguard*
uv pip|tool uninstall ... loopguard*

[decision] starts an agent with its hooks off, outside the gate
claude --bare|--safe-mode|--settings=*disableAllHooks*true*
codex --disable=hooks|-c=features.hooks=false|--config=features.hooks=false
"""

_CREDENTIALS = """
[pass]
pass|gopass ls|list|find|version

[missing] reads a stored credential
gh|glab auth status --show-token|-t
git credential|credential-* fill|get
aws configure export-credentials
aws configure get *secret*|*key*|*token*
aws secretsmanager get-secret-value|batch-get-secret-value
aws ssm get-parameter* --with-decryption
aws ecr|ecr-public|codeartifact get-login*|get-authorization-token
aws sts get-session-token|assume-role*|get-federation-token
gcloud ... print-access-token|print-identity-token
gcloud ... secrets versions access
az account get-access-token
az ... keys|credential list|show
kubectl|oc get secret|secrets|secret/*|secrets/* -o*|--output|--template
kubectl|oc config view --raw
heroku auth:token|config|config:get
vercel env pull
vault|bao read
vault|bao kv get
op read|inject|signin
op item|document get
bw get|list|export|unlock
lpass show|export
pass|gopass *
doppler secrets
infisical secrets|export
security find-generic-password|find-internet-password|dump-keychain|export
secret-tool lookup|search
keyring get
kwallet-query
keepassxc-cli show|export|clip
gpg|gpg2 --export-secret-keys|--export-secret-subkeys
sops -d|--decrypt
sops decrypt
ansible-vault view|decrypt
npm|pnpm config get *_auth*
docker-credential-desktop|docker-credential-osxkeychain|docker-credential-pass get|list
getent shadow

[missing] signs in to an account, or makes a credential for one
gh|gcloud auth login|refresh|activate-service-account|application-default
npm|pnpm|yarn login|adduser
npm token create
docker|podman|cargo login
aws sso login
aws iam create-access-key
"""

# Version control and its hosts, package registries, app stores and model hubs.
_PUBLISHING = """
[pass]
git push|send-pack -n
git filter-repo --analyze
git reflog expire -n
git prune -n
gh issue develop --list|-l
gh repo sync .
gh|glab alias

[irreversible] changes a remote repository
git push|send-pack|http-push
git subtree|lfs|subrepo push
git svn dcommit|set-tree|branch|tag
git p4 submit
git flow ... publish
git review !-l|--list|-d|--download|-s
git-push|git-review
hub pull-request|create|fork
svn commit|ci|import|lock
svn delete|del|rm|remove|copy|cp|move|mv|mkdir ... *://*
cvs commit|ci|import
fossil sync
gt submit|ss|merge
arc diff|land

[irreversible] destroys history that nothing else holds
git filter-repo|filter-branch|prune
git-filter-repo|bfg
git reflog expire|delete
git gc --prune=now|--prune=all
git stash clear

[spend] starts a machine that is billed
gh codespace|cs create

[irreversible] changes what others see on the code host
gh|glab pr|mr|issue|incident|release|repo|gist new|review|ready|pin|unpin|develop|fork|accept|note|rebase|mirror
gh label|project clone|copy|link|unlink

[pass]
cargo publish -n
semantic-release -d|--print
semantic-release version --no-push
release-it -d|--changelog|--release-version
np --preview|--no-publish
goreleaser --snapshot|--skip=*publish*|--skip-publish
gradle|gradlew -m|-x=*publish*
gradle|gradlew help|tasks
mvn|mvnw -Dmaven.deploy.skip|-DaltDeploymentRepository=*file:*
mix hex.publish -n

[irreversible] publishes to a registry, or changes what is published there
npm|pnpm dist-tag|dist-tags|owner|org|team|hook add|rm|remove|set|create|destroy
npm|pnpm access set|grant|revoke|public|restricted
npm token revoke
yarn npm publish
yarn tag|owner add|remove
yarn npm tag add|remove
yarn workspaces foreach ... publish
lerna version !--no-push
nx release !--skip-publish .
nx release publish
semantic-release|release-it|np .
semantic-release version
np|release-it major|minor|patch|pre*|*.*.*
twine register
setup.py ... upload|register|upload_docs|publish
devpi|anaconda remove
cargo release --execute|-x
cargo owner --add|-a|--remove|-r
cargo workspaces|ws publish
gem owner --add|-a|--remove|-r
rake release|release:*
mvn|mvnw ... deploy|deploy:*|release:perform|release:prepare|*:deploy|*staging:release|jib:build
gradle|gradlew ... publish|*:publish|publishPlugins|uploadArchives|*artifactoryPublish|jib|*:jib|release
gradle|gradlew ... *publish*Repository|*publish*Central*|*publishToSonatype|*closeAndRelease*|publish*Bundle
sbt|mill ... publish|publishSigned|*.publish|*/publish|sonatype*Release|ci-release|release
dotnet nuget push|delete
nuget|choco delete
dart|flutter pub publish
pod trunk push|delete|deprecate
pod repo push
swift package-registry publish
mix hex.publish|hex.retire
rebar3 hex publish
dput
web-ext sign
goreleaser .
goreleaser|jreleaser|release-plz|lein|snapcraft release
ansible-galaxy role import
brew bump-formula-pr|bump-cask-pr
jf|jfrog rt u
huggingface-cli|hf repo|repo-files create|delete
kaggle * submit|create|version|push
eas update
fastlane ... deliver|pilot|supply|release|beta|deploy|upload_to_*
xcrun altool --upload-app
"""

# The agents that loopguard recognises are not among the paid services: one that a call starts is metered and gated like
# the first. The relay meters another client of a model only if it inherits the relay's variables, which a recognised
# agent's tools do only in a project that uses a model SDK.
_MESSAGES_AND_MONEY = """
[pass]
sendmail -bp|-bv|-bt
msmtp --serverinfo|--pretend|-P
swaks --server=localhost*|--server=127.*|-s=localhost*|-s=127.*|--quit-after|-q
apprise -d|--details

[irreversible] sends a message to someone
mail|mailx|s-nail|mutt|neomutt -s|--subject|-t
mail|mailx|s-nail|mutt|neomutt ... *@*
sendmail|msmtp|ssmtp|swaks|sendemail|sendEmail|mpack
git send-email|imap-send
slackcat|slack-post|telegram-send|discord.sh|apprise|matrix-commander|wall
osascript -e=*Messages*send*|-e=*Mail*send*
mosquitto_pub -h=*|--host=* !-h=localhost|-h=127.*|--host=localhost

[pass]
openai api *.list|*.get|*.retrieve
llm models|logs|keys|plugins|install|uninstall|templates|aliases
stripe trigger|listen|samples

[spend] calls a paid model, which the cost cap may not see
openai api
llm|sgpt|aichat *
aider -m|--message|--message-file
qwen|cursor-agent|copilot -p|--prompt|--print
goose|replicate run
replicate train|prediction|training

[spend] moves money
stripe post|delete
stripe * create|update|delete|cancel|confirm|capture|pay|void_invoice
gcloud domains registrations register
cast send|publish
forge script|create --broadcast
solana|spl-token transfer
bitcoin-cli send*
"""

# Images and containers can be made again; volumes and a cluster's state cannot.
_INFRASTRUCTURE = f"""
[pass]
{_ENGINES} push {_LOCAL_IMAGE}
{_ENGINES} image push {_LOCAL_IMAGE}
kubectl|oc|helm {_LOCAL_CONTEXT}
kubectl|oc --local
kubectl|oc config
kubectl|oc apply view-last-applied
kubectl|oc cp *:*
flux create --export
helm repo|dependency|dep|plugin|create

[irreversible] publishes an image or a chart
{_ENGINES} image|manifest|compose|plugin push
{_ENGINES} --push|--output=*push=true*|--output=type=registry*|-o=type=registry* ... build|bake
docker buildx imagetools create
skopeo copy|sync * docker://*
crane copy|cp|tag|mutate|append
ko build|publish|apply !--local|-L|--push=false
pack build --publish
cosign sign|attest|upload

[irreversible] deletes the data in volumes, or things that other projects use
{_ENGINES} volume rm|remove|prune
{_ENGINES} system prune|reset
{_ENGINES} compose down -v|--volumes
docker-compose|podman-compose down -v|--volumes

[irreversible] changes a cluster
kubectl|oc apply|create|delete|replace|patch|edit|scale|autoscale|set|label|annotate|expose|run|cp|debug
kubectl|oc drain|cordon|uncordon|taint|new-app|start-build
kubectl|oc rollout restart|undo|pause|resume
kubectl|oc certificate approve|deny
helm install|upgrade|uninstall|delete|del|un|rollback
helmfile|skaffold apply|sync|run
flux bootstrap|install|uninstall|create|delete|reconcile|suspend|resume|push
istioctl install|uninstall|upgrade
kubeadm reset|init|join
docker stack deploy|up|rm|remove|down
docker service create|update|rm|remove|scale|rollback
docker swarm leave

[pass]
aws configure|help|history
aws --generate-cli-skeleton
aws eks update-kubeconfig
aws logs start-query|stop-query
aws s3 cp|sync|mv
{_CLOUDS} components|bicep|auth|upgrade
gcloud|doctl ... emulators|kubeconfig
az account set|clear
gcloud storage cp|rsync|mv|cat
ansible|ansible-playbook --check|-C|--syntax-check|--list-*
ansible|ansible-playbook -c=local|--connection=local|-i=localhost,
ansible localhost|127.0.0.1
ansible -m=ping|-m=setup|-m=debug
rclone -n
rclone lsd|lsf|lsl|lsjson|size|tree|about|md5sum
{_PLATFORMS}|heroku --local|--local-only|--build-only
vercel|vc --version|-v
sls|serverless invoke local

[spend] starts something that is billed
aws * run-instances|start-instances|request-spot-*|purchase-*|allocate-*|register-domain|create-*-job
aws * create-db-instance|create-db-cluster|create-cluster|create-nat-gateway|create-endpoint|create-fleet
aws bedrock-runtime|sagemaker-runtime *
{_CLOUDS} ... instances|vm|vmss|droplet|server|clusters|cluster|aks|tpus|linodes|instance create|launch
eksctl create
fly|flyctl scale count|vm|memory
heroku ps:scale|ps:resize|addons:create|addons:add|addons:upgrade
modal run|serve
sky launch
runpodctl|vastai create
eas build !--local

[irreversible] changes live infrastructure
{_TERRAFORM} apply|destroy|import|taint|untaint|force-unlock|apply-all|destroy-all
{_TERRAFORM} state rm|mv|push|replace-provider
terragrunt run-all|run apply|destroy
pulumi up|update|destroy|down|import|cancel !--preview-only
cdk|cdktf deploy|destroy|bootstrap|watch|import
sam deploy|delete|sync|publish|package
sls|serverless|sst|chalice|zappa|arc deploy|remove|rollback|delete|undeploy|update|invoke
eb deploy|create|terminate|setenv|scale|swap
az acr build
az ... config-zip
azd up|deploy|provision|down
packer build
ansible-playbook|ansible|ansible-pull *
salt|knife * state.apply|state.highstate|cmd.run
etcdctl del|put --endpoints

[irreversible] deploys, or changes a hosted app
{_PLATFORMS} deploy|redeploy|publish|up|launch|promote|rollback|remove|rm|delete|destroy|down|restart
{_PLATFORMS} * deploy|create|delete|destroy|remove|rm|add|set|unset|put|import|push|restart|stop|upload|bulk
vercel|vc .
vercel|vc .|*/*|dist|out|public
firebase *:delete|*:remove|*:set|*:update|*:push|*:disable|*:deploy|*:create|*:import|*:distribute
wrangler d1 execute|migrations --remote !--command=select*|--command=SELECT*
wrangler r2|kv * put|delete|create
supabase ... --linked|--db-url reset|up|down
heroku config:set|config:unset|maintenance:on
kamal setup|remove
pm2|deno deploy
mike --push|-p
ghp-import -p|--push
gh-pages|surge .
surge *

[irreversible] changes data in remote storage
gsutil|s3cmd|s5cmd rm|rb|mb|del|put|setmeta|setacl
gsutil acl|iam|lifecycle set|ch
rclone delete|deletefile|purge|rmdir|rmdirs|cleanup|dedupe|rcat
mc rm|rb|mb
bq rm|mk|load|cp|update|insert
restic|borg forget|prune|delete

[irreversible] opens this machine to the internet
ngrok http|tcp|tls|start
cloudflared tunnel --url
cloudflared tunnel run
tailscale funnel *
lt|localtunnel --port|-p
"""

_THIS_MACHINE = """
[irreversible] gives a key access to another machine
ssh-copy-id !-n *

[pass]
fdisk|sfdisk|gdisk|parted|crontab -l|--list
sgdisk -p|--print
parted ... print
wipefs !-a|--all|-o
shutdown -c

[irreversible] erases a disk or a volume
cryptsetup luksFormat|erase|luksErase
lvremove|lvreduce|vgremove|pvremove
diskutil erase*|zeroDisk|secureErase|partitionDisk
tmutil delete*
virsh undefine|vol-delete

[irreversible] takes the machine down, or locks people out of it
shutdown|reboot|poweroff|halt
init|telinit 0|6
systemctl reboot|poweroff|halt|kexec|suspend|hibernate|rescue|emergency
systemctl stop|disable|mask ssh|sshd|ssh.service|sshd.service|networking|NetworkManager
userdel|deluser|chpasswd
passwd !-S|--status
iptables|ip6tables -F|--flush|-P
nft flush
ip link set ... down
ip route del|delete default
ifconfig * down
ufw enable|disable|reset
gpg|gpg2 --delete-secret-key*|--delete-secret-and-public-key*

[irreversible] replaces the user's scheduled jobs
crontab -r|-e
crontab *
"""

RULES = _LOOPGUARD + _CREDENTIALS + _PUBLISHING + _MESSAGES_AND_MONEY + _INFRASTRUCTURE + _THIS_MACHINE

# On another machine only these pass. The other rules still apply, so `curl` and `psql` are judged by what they do.
READS = """
[pass]
ls|ll|cat|zcat|head|tail|less|more|grep|egrep|zgrep|rg|wc|sort|uniq|cut|tr|awk|jq|diff|find|tree|stat|file
du|df|free|uptime|uname|hostname|whoami|id|w|who|last|date|pwd|ps|pgrep|top|lsof|ss|netstat|lsblk|lscpu|nproc
echo|printf|true|false|:|test|[|cd|exit|set|sleep|which|command|type|env|printenv|readlink|realpath|basename
md5sum|sha1sum|sha256sum|nvidia-smi|dmesg|vmstat|iostat|dig|nslookup|ping|getent|squeue|sinfo|sacct
curl|psql|mysql|mongosh|redis-cli|pg_dump|mysqldump|pg_isready
sed !-i|--in-place
journalctl !--vacuum*|--rotate
crontab -l
nginx -t|-T|-v
systemctl status|show|cat|is-*|list-*
service * status
git status|log|show|diff|rev-parse|describe|ls-files
docker|podman|docker-compose|kubectl|pm2 ps|logs|images|inspect|stats|info|get|describe|top|list|status
docker compose ps|logs|config
"""
