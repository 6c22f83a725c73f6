"""An agent on the Anthropic SDK that reads and writes files in the working folder, under all the guards.

pip install anthropic
export ANTHROPIC_API_KEY=...
python examples/sdk_agent.py "Fix the typos in README.md"
loopguard run --cost 2 --done "pytest -q" -- python examples/sdk_agent.py "Make the tests pass"
"""

import argparse
import json
import sys
from functools import partial
from pathlib import Path

import anthropic

from loopguard import GuardTripped, report_usage, run_agent


def inside_project(path):
    resolved = Path(path).resolve()
    if not resolved.is_relative_to(Path.cwd()) or ".git" in resolved.parts:
        raise PermissionError(f"{path} is not one of the project's files")
    return resolved


def list_files(path):
    """List a folder; "." is the project."""
    return sorted(entry.name + "/" * entry.is_dir() for entry in inside_project(path).iterdir())


def read_file(path):
    """Read a text file."""
    return inside_project(path).read_text(encoding="utf-8")


def write_file(path, text):
    """Replace a text file."""
    return f"wrote {inside_project(path).write_text(text, encoding='utf-8')} characters"


def declare(name, description, *parameters):
    properties = {parameter: {"type": "string"} for parameter in parameters}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    return {"name": name, "description": description, "input_schema": schema}


TOOLS = {"list_files": list_files, "read_file": read_file, "write_file": write_file}
DECLARATIONS = [
    declare("list_files", list_files.__doc__, "path"),
    declare("read_file", read_file.__doc__, "path"),
    declare("write_file", write_file.__doc__, "path", "text"),
    declare("final", "End with the result.", "status", "deliverable"),
]


def ask(client, model, messages):
    """The `llm` of run_agent: messages in, one action out."""
    reply = client.messages.create(
        model=model,
        max_tokens=4096,
        system="\n\n".join(message["content"] for message in messages if message["role"] == "system"),
        messages=[message for message in messages if message["role"] != "system"],
        tools=DECLARATIONS,
        tool_choice={"type": "auto", "disable_parallel_tool_use": True},
    )
    report_usage(
        model=reply.model,
        input_tokens=reply.usage.input_tokens,
        output_tokens=reply.usage.output_tokens,
        cache_read_tokens=reply.usage.cache_read_input_tokens or 0,
        cache_write_tokens=reply.usage.cache_creation_input_tokens or 0,
    )
    for block in reply.content:
        if block.type == "tool_use" and block.name == "final":
            return {"type": "final", "result": block.input}
        if block.type == "tool_use":
            return {"tool": block.name, "args": block.input}
    return "".join(block.text for block in reply.content if block.type == "text")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("objective")
    parser.add_argument("--model", default="claude-haiku-4-5")
    parser.add_argument("--max-usd", type=float, default=1.0)
    options = parser.parse_args()
    llm = partial(ask, anthropic.Anthropic(timeout=60), options.model)
    try:
        result = run_agent(llm, TOOLS, options.objective, max_usd=options.max_usd, max_wall_time_sec=600)
    except (GuardTripped, anthropic.APIError) as stop:
        sys.exit(f"stopped: {stop}")
    print(json.dumps(result))
    sys.exit(1 if result["status"] == "failed" else 0)


if __name__ == "__main__":
    main()
