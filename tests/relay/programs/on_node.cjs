// A small agent on a vendor's SDK for Node, which knows nothing of loopguard: node on_node.cjs anthropic|openai
const { spawnSync } = require("node:child_process");

const schema = { type: "object", properties: { command: { type: "string" } }, required: ["command"] };
const messages = [{ role: "user", content: "Do the work." }];
const bash = ({ command }) => spawnSync("sh", ["-c", command], { encoding: "utf8" }).output.join("");

async function anthropic() {
  const client = new (require("@anthropic-ai/sdk").Anthropic)();
  const tools = [{ name: "bash", input_schema: schema }];
  for (;;) {
    const reply = await client.messages.stream({ model: "claude-sonnet-5-6", max_tokens: 64000, tools, messages }).finalMessage();
    const calls = reply.content.filter((block) => block.type === "tool_use");
    if (!calls.length) return console.log(reply.content[0].text);
    const results = calls.map((call) => ({ type: "tool_result", tool_use_id: call.id, content: bash(call.input) }));
    messages.push({ role: "assistant", content: reply.content }, { role: "user", content: results });
  }
}

async function openai() {
  const client = new (require("openai").OpenAI)();
  const tools = [{ type: "function", function: { name: "bash", function: bash, parse: JSON.parse, parameters: schema } }];
  const runner = client.chat.completions.runTools({ model: "gpt-5.1", stream: true, tools, messages }, { maxChatCompletions: 1000 });
  console.log(await runner.finalContent());
}

({ anthropic, openai })[process.argv[2]]();
