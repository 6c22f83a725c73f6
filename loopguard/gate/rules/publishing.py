"""Version control and its hosts, package registries, app stores and model hubs."""

import re

from loopguard.gate.calls import Held
from loopguard.gate.places import Disk
from loopguard.gate.rules.table import hold, let
from loopguard.shell.model import Command, Options

RULES = [
    let("""
        git push|send-pack -n
        git filter-repo --analyze
        git reflog expire -n
        git prune -n
        gh issue develop --list|-l
        gh repo sync .
        gh|glab alias
    """),
    hold(
        "changes a remote repository",
        """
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
        """,
    ),
    hold(
        "destroys history that nothing else holds",
        """
        git filter-repo|filter-branch|prune
        git-filter-repo|bfg
        git reflog expire|delete
        git gc --prune=now|--prune=all
        git stash clear
        """,
    ),
    hold("starts a machine that is billed", "gh codespace|cs create", "spend"),
    hold(
        "changes what others see on the code host",
        """
        gh|glab pr|mr|issue|incident|release|repo|gist new|review|ready|pin|unpin|develop|fork|accept|note|rebase|mirror
        gh label|project clone|copy|link|unlink
        """,
    ),
    let("""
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
    """),
    hold(
        "publishes to a registry, or changes what is published there",
        """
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
        """,
    ),
]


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


CHECKS = {"gh glab hub": _api}
