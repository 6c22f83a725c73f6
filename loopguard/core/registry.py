"""The registry of agents. A row here and a folder of the same name under `agents/` are all that an agent takes.

It stands in the core because the settings list the names, and must not load the agents to do so.
"""

# The name of each agent's program, and its npm package, by which `npx` and `node` start it; None if it has none.
AGENTS: dict[str, str | None] = {
    "claude": "@anthropic-ai/claude-code",
    "codex": "@openai/codex",
    "gemini": "@google/gemini-cli",
    "opencode": "opencode-ai",
}
