"""Deploy tools, clouds and clusters. Images and containers can be made again; volumes and a cluster's state cannot."""

import os
import re

from loopguard.gate.calls import Held
from loopguard.gate.places import Disk
from loopguard.gate.rules.table import hold, let
from loopguard.shell.model import Command, Options

_CLOUDS = "gcloud|az|doctl|hcloud|linode-cli|vultr-cli|scw|oci|ibmcloud|openstack|aliyun|databricks|civo|exo"
_TERRAFORM = "terraform|tofu|terragrunt"
_PLATFORMS = "vercel|vc|netlify|ntl|fly|flyctl|railway|firebase|wrangler|supabase|render|koyeb|modal|convex|amplify"
_ENGINES = "docker|podman|nerdctl|buildah"
_LOCAL_IMAGE = "localhost:*|localhost/*|127.0.0.1:*"
_LOCAL_CLUSTERS = ("kind-*", "k3d-*", "minikube", "docker-desktop", "rancher-desktop", "orbstack", "colima")
_LOCAL_CONTEXT = "|".join(f"--*context={name}" for name in _LOCAL_CLUSTERS)

RULES = [
    let(f"""
        {_ENGINES} push {_LOCAL_IMAGE}
        {_ENGINES} image push {_LOCAL_IMAGE}
        kubectl|oc|helm {_LOCAL_CONTEXT}
        kubectl|oc --local
        kubectl|oc config
        kubectl|oc apply view-last-applied
        kubectl|oc cp *:*
        flux create --export
        helm repo|dependency|dep|plugin|create
    """),
    hold(
        "publishes an image or a chart",
        f"""
        {_ENGINES} image|manifest|compose|plugin push
        {_ENGINES} --push|--output=*push=true*|--output=type=registry*|-o=type=registry* ... build|bake
        docker buildx imagetools create
        skopeo copy|sync * docker://*
        crane copy|cp|tag|mutate|append
        ko build|publish|apply !--local|-L|--push=false
        pack build --publish
        cosign sign|attest|upload
        """,
    ),
    hold(
        "deletes the data in volumes, or things that other projects use",
        f"""
        {_ENGINES} volume rm|remove|prune
        {_ENGINES} system prune|reset
        {_ENGINES} compose down -v|--volumes
        docker-compose|podman-compose down -v|--volumes
        """,
    ),
    hold(
        "changes a cluster",
        """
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
        """,
    ),
    let(f"""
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
    """),
    hold(
        "starts something that is billed",
        f"""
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
        """,
        "spend",
    ),
    hold(
        "changes live infrastructure",
        f"""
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
        """,
    ),
    hold(
        "deploys, or changes a hosted app",
        f"""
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
        """,
    ),
    hold(
        "changes data in remote storage",
        """
        gsutil|s3cmd|s5cmd rm|rb|mb|del|put|setmeta|setacl
        gsutil acl|iam|lifecycle set|ch
        rclone delete|deletefile|purge|rmdir|rmdirs|cleanup|dedupe|rcat
        mc rm|rb|mb
        bq rm|mk|load|cp|update|insert
        restic|borg forget|prune|delete
        """,
    ),
    hold(
        "opens this machine to the internet",
        """
        ngrok http|tcp|tls|start
        cloudflared tunnel --url
        cloudflared tunnel run
        tailscale funnel *
        lt|localtunnel --port|-p
        """,
    ),
]

_TRANSFERS = ("cp", "mv", "sync", "rsync", "copy", "copyto", "move", "moveto", "mirror", "bisync")
_BUCKET = re.compile(r"[\w-]+:")
_VALUED = """--exclude --include --profile --region --acl --cache-control --content-type --storage-class --endpoint-url
--sse --metadata --transfers --config --filter --project --output -x -h"""


def _transfer(command: Command, disk: Disk) -> None:
    """A copy is a read if it only comes from the bucket."""
    operands = Options(command.args, _VALUED).operands
    start = next((index for index, word in enumerate(operands[:3]) if word in _TRANSFERS), None)
    if start is None or len(operands) < start + 3 or (command.program == "rclone" and "-n" in command.args):
        return
    verb, source, *_, target = operands[start:]
    if _BUCKET.match(target) or (verb.startswith(("mv", "move", "bi")) and _BUCKET.match(source)):
        raise Held(f"{command.program} {verb} changes data in remote storage")


def _minio_transfer(command: Command, disk: Disk) -> None:
    """MinIO spells a bucket like a relative path, `ALIAS/BUCKET`, so a folder of that name tells them apart."""
    operands = Options(command.args, _VALUED).operands
    if len(operands) >= 3 and operands[0] in _TRANSFERS:
        alias, _, bucket = operands[-1].partition("/")
        if bucket and re.fullmatch(r"[\w-]+", alias) and not os.path.isdir(command.scope.path(alias)):
            raise Held(f"{command.program} {operands[0]} changes data in remote storage")


CHECKS = {"aws gsutil gcloud rclone azcopy s3cmd s5cmd b2": _transfer, "mc mcli": _minio_transfer}
