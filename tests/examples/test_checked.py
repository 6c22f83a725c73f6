"""The examples, put to the checkers of their own formats."""

import shutil
import subprocess
from pathlib import Path

import pytest

from loopguard.core.events import EXIT_CODES

pytestmark = pytest.mark.tools

EXAMPLES = Path(__file__).parents[2] / "examples"
MANIFESTS = ["job.yaml", "cronjob.yaml"]


def check(*argv):
    if not shutil.which(argv[0]):
        pytest.skip(f"needs {argv[0]}")
    ran = subprocess.run(argv, capture_output=True, text=True)
    return ran.returncode, ran.stdout + ran.stderr


def manifest(name):
    """The document, and the Job's spec in it."""
    document = pytest.importorskip("yaml").safe_load((EXAMPLES / "kubernetes" / name).read_text())
    return document, document["spec"].get("jobTemplate", document)["spec"]


def test_shellcheck_passes_the_wrappers():
    assert check("shellcheck", *EXAMPLES.glob("*.sh")) == (0, "")


def test_actionlint_passes_the_workflow():
    assert check("actionlint", EXAMPLES / "github-workflow.yml") == (0, "")


@pytest.mark.parametrize("name", MANIFESTS)
def test_the_manifests_fit_the_kubernetes_schema(name):
    schemas = pytest.importorskip("kubernetes_validate")
    document, spec = manifest(name)
    version = schemas.utils.latest_version()
    schemas.validate(document, version, strict=True)
    spec["podFailurePolicy"]["rules"][1]["onExitCode"] = {}
    with pytest.raises(schemas.ValidationError, match="onExitCode"):  # the check does reach this deep
        schemas.validate(document, version, strict=True)


@pytest.mark.parametrize("name", MANIFESTS)
def test_the_failure_policy_retries_75_and_no_cap(name):
    _, spec = manifest(name)
    pod = spec["template"]["spec"]
    rules = [(rule["action"], rule["onExitCodes"]) for rule in spec["podFailurePolicy"]["rules"][1:]]
    assert pod["restartPolicy"] == "Never"  # Kubernetes allows the policy with no other
    assert {on["containerName"] for _, on in rules} == {pod["containers"][0]["name"]}
    give_up = "FailIndex" if "backoffLimitPerIndex" in spec else "FailJob"
    for code in {*EXIT_CODES.values(), 126, 127} - {0}:
        action = next(action for action, on in rules if (code in on["values"]) == (on["operator"] == "In"))
        assert action == ("Count" if code == 75 else give_up)
