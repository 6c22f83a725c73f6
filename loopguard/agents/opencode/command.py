"""opencode's command line and environment, and the plugin that a launch is given through that environment."""

import json
from collections.abc import Mapping
from pathlib import Path

from loopguard.agents.launch import AgentLaunch, ToolVariables
from loopguard.core.events import Blind, Notice
from loopguard.metering.fields import parse

_IN_A_SERVER = Blind(
    "ungated", "this opencode works in a server, so a call can only stop the run after it has run. Drop --attach"
)
_NO_SOURCE = Blind("usage", "this opencode runs no plugin of loopguard's, so it is unmetered. Add `--format json`")
_UNBRIEFED = Notice("this opencode runs no plugin of loopguard's, so it gets no hand-over and is asked for no result")
_NO_MODEL = {
    *("auth", "providers", "agent", "mcp", "models", "stats", "export", "import", "session", "db", "debug", "plugin"),
    *("upgrade", "uninstall", "completion"),
}
_FOLDERS = {"CONFIG": ".config", "DATA": ".local/share", "STATE": ".local/state", "CACHE": ".cache"}

_CONFIG = "OPENCODE_CONFIG_CONTENT"
# Before it loads any plugin, opencode installs its plugin SDK. With no network, npm's retries take over a minute.
_NO_RETRIES = {"npm_config_fetch_retries": "0"}

# It writes the rows of `--format json`, with the model and the subagents that those leave out.
_SOURCE = """
import { exec } from "node:child_process"
import { appendFileSync } from "node:fs"

// opencode tells a reply's usage only once its calls have run. The model's stream, which names them, has it sooner.
const streams = new WeakMap(), usageByCall = new Map()
const { prototype } = TransformStreamDefaultController, { enqueue } = prototype
prototype.enqueue = function (chunk) {
  if (chunk?.type === "tool-call" && typeof chunk.input === "string" && !chunk.providerExecuted) {
    if (!streams.has(this)) streams.set(this, Promise.withResolvers())
    usageByCall.set(chunk.toolCallId, streams.get(this).promise)
  }
  if (chunk?.type === "finish") streams.get(this)?.resolve(chunk.usage)
  return enqueue.call(this, chunk)
}

export const Loopguard = async ({ directory }) => {
  for (const [name, value] of Object.entries(given.restore)) {
    if (value === null) delete process.env[name]
    else process.env[name] = value
  }
  const parents = new Map(), replies = new Map(), running = new Set(), warnings = new Map()
  const requests = new Map()  // by session: the latest, with the id under which its usage has been written
  const ask = (hook, payload) => new Promise((resolve) => {
    const child = exec(hook, { cwd: "/" }, (error, stdout, stderr) => resolve({ error, stdout, stderr }))
    child.stdin.on("error", () => {}).end(JSON.stringify(payload))
  })
  const write = (type, sessionID, fields) => {
    const row = { type, sessionID, parentID: parents.get(sessionID), ...fields }
    try { appendFileSync(given.rows, JSON.stringify(row) + "\\n") } catch {}
  }
  const writePart = (part) => {
    const reply = replies.get(part.messageID)
    if (!reply) return  // the user's, or the past of a forked session
    if (part.type === "tool") {
      if (part.state.status === "pending" || (part.state.status === "running" && running.has(part.id))) return
      running.add(part.id)
      write("tool_use", part.sessionID, { part })
    } else if (part.type === "step-finish" || (part.type === "text" && part.time?.end && !reply.summary)) {
      const request = requests.get(part.sessionID)
      if (part.type === "step-finish" && request?.id) part = { ...part, id: request.id }
      write(part.type.replace("-", "_"), part.sessionID, { part, model: reply.modelID, provider: reply.providerID })
    }
  }
  const writeUsage = (sessionID, request, { inputTokens: prompt, outputTokens: reply } = {}) => {
    if (request.id || !prompt?.total) return
    request.id = crypto.randomUUID()
    const { id: model, providerID: provider, cost: rates } = request.model
    const cache = { read: prompt.cacheRead ?? 0, write: prompt.cacheWrite ?? 0 }
    const tokens = { input: prompt.total - cache.read - cache.write, output: reply?.total ?? 0, cache }
    const cached = cache.read * (rates?.cache?.read ?? 0) + cache.write * (rates?.cache?.write ?? 0)
    const cost = (tokens.input * (rates?.input ?? 0) + tokens.output * (rates?.output ?? 0) + cached) / 1e6
    write("step_finish", sessionID, { part: { id: request.id, reason: "tool-calls", tokens, cost }, model, provider })
  }
  const agentOf = (sessionID) => parents.get(sessionID) ? sessionID : ""
  const loaded = Date.now()
  write("loaded")
  return {
    event: async ({ event: { type, properties: it } }) => {
      if (type === "session.created" || type === "session.updated") parents.set(it.info.id, it.info.parentID)
      if (type === "message.updated" && it.info.role === "assistant" && it.info.time.created >= loaded)
        replies.set(it.info.id, it.info)
      if (type === "message.part.updated") writePart(it.part)
      if (type === "session.status") write("status", it.sessionID, { status: it.status })
      if (type === "session.error") write("error", it.sessionID, { error: it.error })
    },
    "experimental.chat.system.transform": async ({ sessionID }, { system }) => {
      const told = parents.get(sessionID) ? given.rules : given.briefing
      if (told) system.push(told)
    },
    "shell.env": async (_, { env }) => { Object.assign(env, given.tools) },
    "chat.params": async ({ sessionID, model }) => {
      await ask(given.request, { agent_id: agentOf(sessionID) })
      requests.set(sessionID, { model })
      write("request", sessionID)
    },
    "tool.execute.before": async ({ tool, sessionID, callID }, { args }) => {
      const usage = usageByCall.get(callID), request = requests.get(sessionID)
      usageByCall.delete(callID)
      usage?.then((counts) => writeUsage(sessionID, request, counts)).catch(() => {})
      const { error, stdout, stderr } = await ask(given.call, {
        tool_name: tool, tool_input: args, cwd: directory, agent_id: agentOf(sessionID), usage_follows: Boolean(usage),
      })
      if (error) throw new Error(stderr.trim() || given.failed)
      if (stdout) warnings.set(callID, JSON.parse(stdout).hookSpecificOutput.additionalContext)
    },
    "tool.execute.after": async ({ callID }, result) => {
      const warning = warnings.get(callID)
      warnings.delete(callID)
      if (warning && typeof result?.output === "string") result.output += `\\n\\n<loopguard>${warning}</loopguard>`
    },
  }
}
"""


class OpencodeLaunch(AgentLaunch):
    agent = "opencode"
    valued_options = ("-m", "--model", "--variant", "--agent", "--format", "--attach", "--log-level")
    housekeeping = (*AgentLaunch.housekeeping, *_NO_MODEL)
    format_options = ("--format",)
    unattended = ("run",)
    reviewing = ("run", "--agent", "plan")  # its own agent that may not edit
    model_options = ("-m", "--model", "--variant")

    _for_tools: Mapping[str, str] = {}  # variables, which wait for `add_plugin`

    def lack_of_hooks(self) -> Blind | None:
        config = parse(self.env.get(_CONFIG) or "{}")
        if self.has("--attach"):
            return _IN_A_SERVER
        if switch := self.switch("--pure", "OPENCODE_PURE"):
            return self.hooks_are_off(switch)
        if not (isinstance(config, dict) and isinstance(config.get("plugin", []), list)):
            return self.hooks_are_off(f"an {_CONFIG} that is not plain JSON")
        return None

    def warnings(self) -> list[Blind | Notice]:
        return [_UNBRIEFED if self.prints_json else _NO_SOURCE] if self.lack_of_hooks() else []

    def writable(self) -> list[Path]:
        """Its settings, sessions, locks and cache."""
        folders = (self.env.get(f"XDG_{kind}_HOME") or self.home / usual for kind, usual in _FOLDERS.items())
        return [Path(folder, "opencode") for folder in folders]

    def reach_tools(self, variables: ToolVariables, folder: Path) -> str | None:
        if self.lack_of_hooks():
            return "this opencode runs no plugin of loopguard's to lead its tools to the relay"
        self._for_tools = variables(self.env)
        return None

    def add_plugin(self, given: dict[str, str], folder: Path) -> None:
        """`given` has what the plugin's source reads under that name."""
        config = parse(self.env.get(_CONFIG) or "{}")
        path = folder / "loopguard.js"
        added = _NO_RETRIES | {_CONFIG: json.dumps(config | {"plugin": [*config.get("plugin", []), path.as_uri()]})}
        restore = {name: self.env.get(name) for name in added}  # its tools get the user's environment
        constants = json.dumps({**given, "restore": restore, "tools": self._for_tools})
        path.write_text(f"const given = {constants}\n{_SOURCE}")
        self.env |= added
