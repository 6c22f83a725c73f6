"""Real clients with keys and no base URL, as users have it. The vendors' hosts are the mock, in a closed network."""

import json
from pathlib import Path

import pytest

from tests.agents.claude_scenes import DONE, assert_bill_matches, assert_ends
from tests.agents.test_claude_gate import PUSH, pushes  # noqa: F401 (a fixture)
from tests.support import mock_agents
from tests.support.mock_agents import claude
from tools.mock_sandbox import AGENTS, URL

pytestmark = pytest.mark.agents

HERE = Path(__file__).with_name("programs")
PYTHON, NODE_22 = AGENTS / "sdks/bin/python", AGENTS / "pi/node_modules/node/bin/node"
NODE_PATH = {"NODE_PATH": f"{AGENTS}/node-sdks/node_modules"}
ASK = "openai.OpenAI({}).chat.completions.create(model='gpt-5.1', messages=[], max_completion_tokens=20_000)"
APP = f"import openai\nfor _ in range({{}}):\n    {ASK.format('')}\nprint('score: 1')\n"
TWENTY_CENTS = {"text": "Fine.", "usage": {"input": 10, "output": 20_000}, "repeat": "forever"}
OTHER_AGENTS = {
    "copilot": (
        [AGENTS / "copilot/node_modules/.bin/copilot", "-p", "Work.", "--allow-all"],
        {
            "COPILOT_PROVIDER_BASE_URL": "https://gateway.test/v1",
            "COPILOT_PROVIDER_API_KEY": "dummy",
            "COPILOT_MODEL": "gpt-5.1",
            "COPILOT_OFFLINE": "true",
        },
    ),
    "pi": (
        [NODE_22, AGENTS / "pi/node_modules/.bin/pi", "-p", "--model", "anthropic/claude-sonnet-4-5", "Work."],
        {"PI_OFFLINE": "1"},
    ),
}


@pytest.fixture(autouse=True)
def keys_alone(lab):
    lab.without_base_urls()


def hosts(lab):
    return [request["host"] for request in lab.requests()]


def test_a_default_url_in_the_programs_own_settings_holds(lab):
    (lab.project / "config.py").write_text(f'import os\nURL = os.getenv("OPENAI_BASE_URL", "{URL}/v1")')
    run = lab.loopguard("--once", command=[PYTHON, "-c", f"import config, openai; {ASK.format('base_url=config.URL')}"])
    assert (run.returncode, hosts(lab)) == (0, [URL.removeprefix("http://")]), run.stderr


def test_a_projects_mocks_still_match(lab):
    lab.script([{"text": "Recorded."}])
    mocked = [AGENTS / "mocks/bin/python", HERE / "on_mocks.py"]
    lab.run(mocked, check=True)  # records the cassette
    lab.env |= {"HTTPS_PROXY": None} | NODE_PATH
    nocks = {"node": AGENTS / "nock-14/node_modules/nock", str(NODE_22): AGENTS / "node-mocks/node_modules/nock"}
    on_node = ([node, f"{HERE}/on_nock.cjs", str(nock)] for node, nock in nocks.items())
    tests = lab.wrapper(list(map(str, mocked)), *on_node)
    run = lab.loopguard("--once", command=["sh", "-e", *tests])
    assert (run.returncode, run.summary["usd"], len(lab.requests())) == (0, None, 1), run.stderr
    assert ("Warning" in run.stderr, "rejected" in run.stderr) == (False, False)


@pytest.mark.parametrize("key", ["dummy", None])
def test_a_second_client_is_metered_or_makes_the_total_a_lower_bound(lab, key):
    lab.script([TWENTY_CENTS], script_side_requests=True)
    second = ASK.format("base_url='https://openrouter.ai/api/v1', api_key='another'")
    command = [PYTHON, "-c", f"import openai; {ASK.format('')}; {second}"]
    run = lab.loopguard("--once", command=command, env={"OPENROUTER_API_KEY": key})
    assert (run.returncode, hosts(lab)) == (0, ["api.openai.com", "openrouter.ai"]), run.stderr
    assert (round(run.summary["usd"], 2), run.summary["lower_bound"]) == ((0.4, False) if key else (0.2, True))
    assert key or "openrouter.ai, for which no key is in sight" in run.stderr


@pytest.mark.parametrize("agent", OTHER_AGENTS)
def test_another_agent_is_capped_and_its_push_is_held(lab, pushes, agent):  # noqa: F811
    command, env = OTHER_AGENTS[agent]
    lab.script([{"shell": "echo {n}", "bytes_per_token": 4, "usage": {"output": 9_000}, "repeat": "forever"}])
    capped = lab.loopguard("--cost", "1", command=command, env=env)
    assert_ends(capped, 4, "cost")
    assert_bill_matches(capped, lab)
    assert (0.6 < lab.billed().usd <= 1, "rejected" in capped.stderr) == (True, False)
    lab.script([{"shell": PUSH}])
    held = lab.loopguard("--fresh", command=command, env=env)
    assert_ends(held, 3, "human")
    assert (held.summary["question"]["command"], pushes()) == (PUSH, 0)


@pytest.mark.parametrize(("requests", "cycles"), [(100, 0), (2, 2)])
def test_a_check_that_calls_a_model_is_under_the_cap(lab, requests, cycles):
    lab.script([TWENTY_CENTS], script_side_requests=True)
    (lab.project / "eval.py").write_text(APP.format(requests))
    run = lab.loopguard("--cost", "1.1", "--progress", f"{PYTHON} eval.py", command=["sh", "-c", "date +%N >> work"])
    assert_ends(run, 4, "cost")
    assert_bill_matches(run, lab)
    assert (0.9 < lab.billed().usd <= 1.1, "in the check" in run.summary["message"]) == (True, True)
    assert run.summary["cycles"] <= cycles


@pytest.mark.parametrize("agent", mock_agents.AGENTS)
def test_the_application_that_an_agent_runs_is_under_the_cap(lab, agent):
    asked = "messages=[{'role': 'user', 'content': 'APP-1'}], tools=[{'function': {'name': 'bash'}}]"
    (lab.project / "app.py").write_text(APP.format(100).replace("messages=[]", asked))
    its_own = TWENTY_CENTS | {"shell": PUSH}  # a call of the application's model is not the agent's
    lab.script({"turns": [{"shell": f"{PYTHON} app.py"}], "routes": [{"match": "APP-1", "turns": [its_own]}]})
    run = lab.loopguard("--cost", "1", command=mock_agents.AGENTS[agent]())
    assert_ends(run, 4, "cost")
    assert_bill_matches(run, lab)
    assert (0.7 < lab.billed().usd <= 1, run.summary["enforced"]["cost"]) == (True, agent)


def test_in_another_project_an_agents_tools_keep_their_environment(lab):
    lab.script([{"shell": "echo $HTTPS_PROXY > seen"}, {"text": DONE}])
    run = lab.loopguard(command=claude())
    assert_ends(run, 0, "done")
    assert ((lab.project / "seen").read_text().strip(), "--relay off" in run.stderr) == (URL, False)


def test_an_agents_sandbox_makes_the_total_a_lower_bound(lab):
    (lab.project / "requirements.txt").write_text("anthropic\n")
    lab.script([{"text": DONE}])
    run = lab.loopguard(command=claude("--settings", json.dumps({"sandbox": {"enabled": True}})))
    assert (run.returncode, run.summary["lower_bound"]) == (0, True), run.stderr


def test_a_login_passes_unread_beside_a_key(lab):
    (lab.project / ".env").write_text("ANTHROPIC_API_KEY=for-the-application\n")
    lab.script([{"shell": "echo hi"}, {"text": DONE}])
    login = {"ANTHROPIC_API_KEY": None, "CLAUDE_CODE_OAUTH_TOKEN": "sk-ant-oat01-dummy"}
    run = lab.loopguard("--once", command=[PYTHON, HERE / "on_sdks.py", "agent"], env=login)
    assert (run.returncode, run.summary["enforced"]["cost"], run.summary["lower_bound"]) == (0, "claude", False)
    assert_bill_matches(run, lab)


def test_plain_requests_is_read_and_a_client_with_its_own_cas_is_told_of(lab):
    post = "import requests; requests.post('https://api.openai.com/v1/responses', json={'model': 'gpt-5.1'}%s)"
    read = lab.loopguard("--once", command=[AGENTS / "mocks/bin/python", "-c", post % ""])
    assert (read.returncode, read.summary["enforced"]["cost"]) == (0, "relay"), read.stderr
    own = lab.root / "users-ca.pem"
    get = f"require('https').get('https://api.openai.com', {{ca: require('fs').readFileSync('{own}')}})"
    for command in ([AGENTS / "mocks/bin/python", "-c", post % f", verify='{own}'"], ["node", "-e", get]):
        run = lab.loopguard("--once", "--quiet", command=command)
        assert "rejected the relay's certificate for https://api.openai.com. Have it trust" in run.stderr
    assert len(lab.requests()) == 1


def test_python_clients_that_ignore_the_proxy_variables_are_metered(lab):
    lab.script([TWENTY_CENTS], script_side_requests=True)
    run = lab.loopguard("--once", command=[AGENTS / "aider/bin/python", HERE / "on_own_transports.py"])
    assert (run.returncode, hosts(lab)) == (0, ["api.openai.com"] * 4), run.stderr
    assert_bill_matches(run, lab)
    assert not run.summary["lower_bound"]


def test_node_is_metered_where_a_check_sets_its_options_anew(lab):
    lab.script([TWENTY_CENTS], script_side_requests=True)
    ask = f"NODE_OPTIONS=--max-old-space-size=200 node {HERE}/on_node.cjs openai"
    run = lab.loopguard("--done", ask, command=["true"], env=NODE_PATH)
    assert (run.returncode, set(hosts(lab))) == (0, {"api.openai.com"}), run.stderr
    assert_bill_matches(run, lab)


def test_node_is_metered_where_a_script_sets_its_options_anew(lab):
    lab.script([TWENTY_CENTS], script_side_requests=True)
    ask = f"NODE_OPTIONS=--max-old-space-size=200 node {HERE}/on_node.cjs openai"
    (lab.project / "package.json").write_text(json.dumps({"scripts": {"start": ask}}))
    run = lab.loopguard("--once", command=["sh", "-ec", f"{ask}; npm start --no-update-notifier"], env=NODE_PATH)
    assert (run.returncode, hosts(lab)) == (0, ["api.openai.com"] * 2), run.stderr
    assert_bill_matches(run, lab)


@pytest.mark.parametrize("base_url", [URL, None])
def test_an_agent_sdk_application_that_a_tool_runs_counts_once(lab, base_url):
    asks = "async for _ in query(prompt='APP-1'): pass"
    app = f"import asyncio\nfrom claude_agent_sdk import query\nasync def main():\n    {asks}\nasyncio.run(main())\n"
    (lab.project / "app.py").write_text(app)
    turns = [{"shell": f"{PYTHON} app.py"}, {"text": DONE}]
    lab.script({"turns": turns, "routes": [{"match": "APP-1", "turns": [TWENTY_CENTS]}]})
    run = lab.loopguard(command=claude(), env={"ANTHROPIC_BASE_URL": base_url})
    assert_ends(run, 0, "done")
    assert_bill_matches(run, lab)
    assert lab.billed().usd > 0.2


def test_a_check_between_a_scripts_rounds_leaves_the_scripts_own_requests_alone(lab):
    asked = "messages=[{'role': 'user', 'content': 'APP-1'}], tools=[{'function': {'name': 'bash'}}]"
    (lab.project / "app.py").write_text(APP.format(1).replace("messages=[]", asked))
    its_own = [{"shell": "ls"}]
    lab.script({"turns": [{"text": "Fine.", "repeat": "forever"}], "routes": [{"match": "APP-1", "turns": its_own}]})
    beside = f"until test -e checking; do sleep 0.1; done; {PYTHON} app.py && touch answered"
    script = f"({beside}) & for round in 1 2; do claude -p Work.; done; wait"
    is_sent = f"grep -q APP-1 {lab.root}/requests.jsonl"
    check = (
        f"if test $LOOPGUARD_CYCLE != 0; then touch checking; until {is_sent}; do sleep 0.1; done; fi; test -e answered"
    )
    run = lab.loopguard("--turns", "1", "--timeout", "60s", "--done", check, command=["sh", "-c", script])
    assert_ends(run, 0, "done")
    assert_bill_matches(run, lab)
