"""Version control and its hosts."""

import re

from loopguard.gate.disk import Disk
from loopguard.gate.rules.table import hold, let
from loopguard.gate.verdict import Held
from loopguard.shell.model import Command
from loopguard.shell.options import Options

RULES = [
    let("""
        git push|send-pack -n
        git filter-repo --analyze
        git reflog expire -n
        git prune -n
        gh issue develop --list|-l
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
        hub push|pull-request|create|delete|fork
        hub release|issue create|edit|delete
        hg|sl|bzr|brz|darcs|pijul|dvc|dolt push
        jj git push
        svn commit|ci|import|lock
        svn delete|del|rm|remove|copy|cp|move|mv|mkdir ... *://*
        cvs commit|ci|import
        p4 submit|obliterate
        fossil push|sync
        gt submit|ss|merge
        repo upload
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
        gh pr create|new|merge|close|reopen|comment|review|edit|ready|lock|unlock|update-branch|revert
        gh issue create|new|close|reopen|comment|edit|delete|transfer|pin|unpin|lock|unlock|develop
        gh release create|new|delete|delete-asset|edit|upload
        gh repo create|new|delete|archive|unarchive|edit|fork|rename
        gh repo sync *
        gh repo deploy-key|autolink add|create|delete
        gh gist create|new|edit|delete|rename
        gh workflow run|enable|disable
        gh run rerun|cancel|delete
        gh secret|variable set|delete|remove
        gh label create|edit|delete|clone
        gh cache|codespace|cs delete
        gh ssh-key|gpg-key add|delete
        gh project create|edit|delete|close|copy|link|unlink|*-add|*-create|*-edit|*-delete|*-archive
        glab mr|issue|incident create|new|merge|accept|close|reopen|note|comment|approve|revoke|update|delete|rebase
        glab release|repo|snippet|label|schedule create|delete|upload|fork|archive|transfer|update|run|mirror
        glab ci|pipeline run|retry|cancel|delete|trigger
        glab variable|ssh-key|deploy-key set|update|add|delete
        tea pr|pulls|issue|issues|release|releases|repo|repos create|merge|close|edit|delete|approve
        jira issue create|edit|move|assign|delete|comment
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
