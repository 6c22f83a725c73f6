"""Real programs, unchanged, against the mock. The only push is to a bare repository in the test's own folder."""

import json
from pathlib import Path

import pytest

from tests.agents.claude_scenes import DONE, assert_bill_matches, assert_ends
from tests.agents.test_claude_gate import PUSH, pushes  # noqa: F401 (a fixture)
from tests.support.mock_agents import claude
from tests.views.conftest import pty  # noqa: F401 (a fixture)
from tools.mock_sandbox import AGENTS, URL

pytestmark = pytest.mark.agents

HERE = Path(__file__).with_name("programs")
OFFLINE = {
    "NODE_PATH": str(AGENTS / "node-sdks/node_modules"),
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "MSWEA_CONFIGURED": "true",
}
MODES = [f"{api}{how}" for api in ("messages", "chat", "responses", "gemini") for how in ("", "-stream")]


@pytest.fixture(autouse=True)
def keys_alone(lab):
    lab.without_base_urls()


def on_sdks(*modes):
    return [AGENTS / "sdks/bin/python", HERE / "on_sdks.py", *modes]


PROGRAMS = {
    **{mode: on_sdks(mode) for mode in (*MODES, "agent")},
    **{f"node-{vendor}": ["node", HERE / "on_node.cjs", vendor] for vendor in ("anthropic", "openai")},
    "node-22": [AGENTS / "pi/node_modules/node/bin/node", HERE / "on_node.cjs", "openai"],
    "mini": [AGENTS / "mini/bin/mini", "-m", "anthropic/claude-sonnet-4-5", "-t", "Work.", "-y", "--exit-immediately"],
    "bare": claude("--bare"),
}


@pytest.mark.parametrize(
    "program",
    [
        "messages-stream",
        "chat-stream",
        "responses",
        "gemini-stream",
        "node-anthropic",
        "node-22",
        "agent",
        "mini",
        "bare",
    ],
)
def test_it_is_billed_at_most_the_cap_and_reported_rightly(lab, program):
    step = {"text": "Next.", "shell": "echo step {n}", "bytes_per_token": 4, "usage": {"output": 9_000}}
    lab.script([step | {"repeat": "forever"}])
    run = lab.loopguard("--cost", "1", command=PROGRAMS[program], env=OFFLINE)
    assert_ends(run, 4, "cost")
    assert_bill_matches(run, lab)
    assert 0.7 < lab.billed().usd <= 1
    assert (run.summary["enforced"]["cost"], run.summary["lower_bound"]) == ("relay", False)


@pytest.mark.parametrize("variable", [None, "OPENAI_API_BASE", "OPENAI_BASE_URL"])
def test_aider_is_metered_over_its_cycles(lab, variable):
    if variable:
        (lab.project / ".env").write_text(f"{variable}={URL}/v1\nOPENAI_API_KEY=for-the-gateway\n")
    edit = "README.md\n```\n<<<<<<< SEARCH\nNot there {n}\n=======\nNew\n>>>>>>> REPLACE\n```\n"
    turn = {"text": edit, "bytes_per_token": 4, "usage": {"output": 15_000}, "repeat": "forever"}
    lab.script([turn], script_side_requests=True)
    quiet = ["--no-check-update", "--no-analytics", "--no-show-model-warnings", "--map-tokens", "0", "--yes-always"]
    aider = [AGENTS / "aider/bin/aider", "--model", "openai/gpt-5.1", "--edit-format", "diff", *quiet]
    run = lab.loopguard("--cost", "1", command=[*aider, "-m", "Work.", "README.md"], env=OFFLINE)
    assert_ends(run, 4, "cost")
    assert_bill_matches(run, lab)
    assert 0.7 < lab.billed().usd <= 1


@pytest.mark.parametrize(
    "program", ["messages", "chat", "responses-stream", "gemini", "node-openai", "agent", "mini", "bare"]
)
def test_a_push_is_held_and_made_once_after_approve(lab, pushes, program):  # noqa: F811
    script = [{"text": "Pushing.", "shell": PUSH}, {"shell": PUSH}]
    lab.script(script)
    held = lab.loopguard(command=PROGRAMS[program], env=OFFLINE)
    assert_ends(held, 3, "human")
    assert (held.summary["question"]["command"], pushes()) == (PUSH, 0)
    assert_bill_matches(held, lab)

    lab.run(["loopguard", "approve"], check=True)
    lab.script(script)
    again = lab.loopguard(command=PROGRAMS[program], env=OFFLINE)
    assert_ends(again, 3, "human")
    assert (again.summary["question"]["command"], pushes()) == (PUSH, 1)


def test_every_sdk_reads_a_reply_with_a_denied_call(lab, pushes, pty):  # noqa: F811
    both = {"text": "Two.", "shell": [PUSH, "echo {n} >> kept"]}
    lab.script([both, {"shell": PUSH}], loop=True)
    terminal = pty("loopguard", "run", "--once", "--", *on_sdks(*MODES), popen=lab.popen)
    for _ in range(2 * len(MODES)):
        terminal.expect("\n> ")
        terminal.type("deny wait for review\n")
    assert (terminal.finish(), pushes()) == (0, 0)
    assert len((lab.project / "kept").read_text().split()) == len(MODES)
    assert all("wait for review" in json.dumps(request["body"]) for request in lab.requests()[1::2])


@pytest.mark.parametrize("flags", [[], ["--output-format", "stream-json", "--verbose"]])
def test_bare_claude_gives_its_result(lab, flags):
    lab.script([{"shell": "echo hi"}, {"text": DONE}])
    run = lab.loopguard(command=claude("--bare", *flags))
    assert_ends(run, 0, "done")
    assert_bill_matches(run, lab)


def test_a_known_agent_in_a_script_keeps_its_environment_and_counts_once(lab):
    lab.script([{"text": "One."}, {"shell": "echo $HTTPS_PROXY $NODE_OPTIONS > seen"}, {"text": DONE}])
    run = lab.loopguard(command=lab.wrapper(list(map(str, on_sdks("messages"))), claude()))
    assert_ends(run, 0, "done")
    assert_bill_matches(run, lab)
    assert (lab.project / "seen").read_text().split() == [URL]


def test_with_a_dotenv_requests_arrive_at_its_base_url(lab):
    (lab.project / ".env").write_text(f"OPENAI_BASE_URL={URL}/gateway/v1\nOPENAI_API_KEY=for-the-gateway\n")
    (lab.project / "agent.py").write_text("import dotenv\ndotenv.load_dotenv()\n" + (HERE / "on_sdks.py").read_text())
    lab.script([{"text": DONE}])
    command = [AGENTS / "sdks/bin/python", "agent.py", "chat"]
    run = lab.loopguard(command=command, env={"OPENAI_BASE_URL": None, "OPENAI_API_KEY": None})
    assert_ends(run, 0, "done")
    assert_bill_matches(run, lab)
    assert [request["path"] for request in lab.requests()] == ["/gateway/v1/chat/completions"]
