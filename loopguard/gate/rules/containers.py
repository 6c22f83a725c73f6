"""Containers and clusters. Images and containers can be made again; volumes and a cluster's state cannot."""

from loopguard.gate.rules.table import hold, let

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
]
