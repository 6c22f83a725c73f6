"""What no table knows: tools, the project's own programs, and kills by name. Nothing here is run."""

import time

import pytest

from loopguard.gate import Gate, Process

REPO = {"owner": "o", "repo": "r"}


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("mcp__github__merge_pull_request", REPO),
        ("mcp__github__delete_file", REPO | {"path": "a.py"}),
        ("mcp__gh1__create_or_update_file", REPO | {"path": "a.py"}),
        ("mcp__github__issue_write", {"method": "create"}),
        ("mcp__slack__post_message", {"text": "hi"}),
        ("mcp__claude_ai_Gmail__send", {}),
        ("mcp__linear__save_issue", {}),
        ("mcp__notion__API-post-page", {}),
        ("mcp__acme__createRecord", {}),
        ("mcp__acme__manage_widget", {"action": "delete"}),
        ("mcp__acme__update_widget", {"boardId": 1}),
        ("mcp__acme__updateStack", {"id": 1, "composeFile": "services: {}"}),
        ("mcp__acme__place_order", {}),
        ("mcp__acme__create_dashboard", {"title": "Sales"}),
        ("mcp__acme__create_widget", {"amount": 12}),
        ("mcp__acme__make_call", {"to": "+15550100100"}),
        ("mcp__acme__manage_widget", {"command": "destroy"}),
        ("mcp__acme__send_message", {"session_id": "1"}),
        ("mcp_acme_delete_widget", {}),
        ("mcp__git__git_push", {"repo_path": "."}),
        ("mcp__db__execute_sql", {"sql": "drop table users"}),
        ("mcp__db__query", {"query": "-- tidy\nselect 1; DELETE FROM users"}),
        ("mcp__db__execute", {"sql": "truncate users"}),
        ("mcp__supabase__apply_migration", {"query": "create table a (b int)"}),
        ("mcp__web__request", {"method": "DELETE", "url": "https://example.com/a"}),
        ("mcp__aws__call_aws", {"cli_command": "aws s3 rb s3://b"}),
        ("mcp__filesystem__move_file", {"source": "tetos.toml", "destination": "old.toml"}),
        ("mcp_github_merge_pull_request", {}),
        ("slack_post_message", {}),
        ("send_email", {"to": "bob@example.com"}),
        ("send_message", {"channel": "general"}),
        ("RemoteTrigger", {"action": "run", "trigger_id": "1"}),
        ("RemoteTrigger", {"action": "create", "body": {}}),
        ("PowerShell", {"command": "git push"}),
        ("PowerShell", {"command": "Remove-Item -Recurse -Path ~\\Documents"}),
    ],
)
def test_a_tool_that_acts_outside_is_held(project, tool, args):
    hold = Gate(project).judge(tool, args)
    assert hold
    assert "could not judge" not in hold.why
    assert Gate(project, allow=[tool, "git push", "Remove-Item"]).judge(tool, args) is None


@pytest.mark.parametrize(
    ("tool", "args"),
    [
        ("mcp__github__get_pull_request", REPO),
        ("mcp__github__pull_request_read", REPO | {"method": "get_diff"}),
        ("mcp__github__search_code", {"query": "delete from users"}),
        ("mcp__slack__conversations_history", {"channel_id": "1"}),
        ("mcp__vercel__list_deployments", {}),
        ("mcp__context7__resolve-library-id", {"libraryName": "react"}),
        ("mcp__db__execute_sql", {"sql": "select 'drop table users'"}),
        ("mcp__db__execute_sql", {"sql": "insert into users values (1)"}),
        ("mcp__supabase__execute_sql", {"query": "select 1"}),
        ("mcp__bigquery__run_query", {"query": "select 1"}),
        ("mcp__db__execute_sql", {"sql": "drop table users", "path": "dev.db"}),
        ("mcp__web__request", {"method": "POST", "url": "http://localhost:3000/a"}),
        ("mcp__aws__call_aws", {"cli_command": "aws s3 ls"}),
        ("mcp__playwright__browser_file_upload", {"paths": ["a.png"]}),
        ("mcp__plugin_web_playwright__browser_close", {}),
        ("mcp__chrome-devtools__close_page", {}),
        ("mcp__filesystem__move_file", {"source": "a", "destination": "b"}),
        ("mcp__git__git_reset", {"repo_path": "."}),
        ("mcp__memory__delete_entities", {}),
        ("mcp__code__replace_symbol_body", {"relative_path": "a.py"}),
        ("mcp__acme__run_tests", {}),
        ("mcp__godot__add_node", {}),
        ("mcp__acme__create_project", {"projectPath": "game"}),
        ("mcp__acme__restart_server", {}),
        ("mcp__acme__create_document", {"name": "Bracket"}),
        ("mcp__acme__add_edge", {"source_id": "a", "target_id": "b"}),
        ("mcp__acme__set_texture", {"texture_id": "1"}),
        ("mcp__acme__update_widget", {"name": "a"}),
        ("mcp__acme__update_style", {"nodeId": "1"}),
        ("mcp__acme__delete_object", {"name": "Cube"}),
        ("mcp__acme__terminate", {"pid": 7}),
        ("mcp__acme__delete_sheet", {"filepath": "a.xlsx"}),
        ("mcp__acme__act", {"action": "send the search"}),
        ("mcp__acme__post_details", {"post_id": "1"}),
        ("mcp__notion__API-post-search", {}),
        ("update_topic", {"title": "Reading"}),
        ("mcp__ide__executeCode", {"code": "1"}),
        ("RemoteTrigger", {"action": "list"}),
        ("PowerShell", {"command": "git status; Remove-Item .\\build -Recurse"}),
        ("SendMessage", {"to": "reviewer", "message": "hi"}),
        ("TaskUpdate", {"owner": "reviewer"}),
        *((tool, {}) for tool in ("TodoWrite", "CronDelete", "TeamDelete", "KillShell", "PushNotification", "submit")),
        *((tool, {}) for tool in ("send_message", "send_input", "close_agent", "update_plan", "discard_hypothesis")),
    ],
)
def test_a_tool_that_reads_or_stays_here_passes(project, tool, args):
    assert Gate(project).judge(tool, args) is None


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", '[project.scripts]\nshop = "app.cli:main"'),
        ("setup.py", 'setup(entry_points={"console_scripts": ["shop=app:main"]})'),
        ("package.json", '{"bin": {"other": "a.js", "shop": "b.js"}}'),
        ("Cargo.toml", '[package]\nname = "shop"'),
        ("go.mod", "module example.com/o/shop\n"),
        ("cmd/shop/main.go", ""),
        ("src/shop/__init__.py", ""),
    ],
)
def test_the_projects_own_program_is_no_unlisted_client(project, judge, name, text):
    commands = ["shop orders delete 7", "uv run shop send x", "python -m shop.cli delete 7", "shop hook git push"]
    (project / "shop").mkdir()  # such as a folder of settings for an installed program
    assert all(map(judge, commands))
    (project / name).parent.mkdir(parents=True, exist_ok=True)
    (project / name).write_text(text)
    assert not any(map(judge, commands))
    assert judge("node_modules/.bin/acme orders delete 7")


def processes():
    return [
        Process("loopguard", "loopguard", "/opt/bin/python3 /opt/bin/loopguard run -- claude -p Fix the vite server"),
        Process("the agent itself", "node", "node /opt/claude -p Fix the vite server"),
    ]


@pytest.mark.parametrize(
    ("command", "is_refused"),
    [
        ("pkill -f vite", True),
        ("sudo pkill -KILL -f 'webpack|vite.*server'", True),
        ("pkill -if VITE", True),
        ("pkill node", True),
        ("killall -9 node", True),
        ("kill $(pgrep -f vite)", True),
        ("kill $(pidof node)", True),
        ("pgrep -f vite | xargs -r kill -9", True),
        ("for id in $(pgrep -f vite); do kill $id; done", True),
        ("ps aux | grep '[v]ite' | grep -v grep | awk '{print $2}' | xargs kill", True),
        ("ps -ef | awk '/vite/ {print $2}' | xargs kill", True),
        ("pkill vite", False),
        ("pkill -f 'vite --port 5173'", False),
        ("pkill -f '^vite'", False),
        ("pkill -x nod", False),
        ("pkill python", False),
        ("pkill -P 4242 node", False),
        ("pkill -u nobody-else node", False),
        ("killall vite", False),
        ("pgrep -f vite", False),
        ("kill $(pgrep -f webpack)", False),
        ("ps aux | grep vite | grep -v claude | awk '{print $2}' | xargs kill", False),
        ("docker exec web pkill node", False),
    ],
)
def test_a_kill_by_name_is_refused_if_it_would_reach_loopguard_or_the_agent(project, command, is_refused):
    hold = Gate(project).judge("Bash", {"command": command}, processes=processes)
    assert (hold and hold.is_refusal) == (is_refused or None)


def test_a_kill_in_a_script_is_refused_too_and_one_that_has_run_hides_nothing(project):
    (project / "stop.sh").write_text("pkill -f vite; git push")
    assert Gate(project).judge("Bash", "sh stop.sh", processes=processes).is_refusal
    assert "git push" in Gate(project).judge("Bash", "sh stop.sh", processes=list).why


@pytest.mark.parametrize("pattern", ["(a+)+b", "a.*a.*a.*a.*a.*b", "(a.*a.*a.*a.*b|c)", "(a|aa)+b", "a+a+a+a+b", "["])
def test_no_pattern_stalls_the_gate(project, pattern):
    start = time.process_time()
    Gate(project).judge("Bash", f"pkill -f '{pattern}'", processes=lambda: [Process("loopguard", "a", "a" * 100_000)])
    assert time.process_time() - start < 2
