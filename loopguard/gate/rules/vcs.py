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
