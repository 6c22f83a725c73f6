"""Small agents on the vendors' SDKs, which know nothing of loopguard: `on_sdks.py API[-stream]...`."""

import json
import subprocess
import sys

TASK = "Do the work."
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}


def bash(command):
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    return done.stdout + done.stderr


def messages(is_streamed):
    import anthropic

    client, said = anthropic.Anthropic(), [{"role": "user", "content": TASK}]
    asked = {"model": "claude-sonnet-5-6", "max_tokens": 16_000, "tools": [{"name": "bash", "input_schema": SCHEMA}]}
    while True:
        if is_streamed:
            with client.messages.stream(messages=said, **asked) as stream:
                reply = stream.get_final_message()
        else:
            reply = client.messages.create(messages=said, **asked)
        print(*(block.text for block in reply.content if block.type == "text"))
        if reply.stop_reason != "tool_use":
            return
        calls = [block for block in reply.content if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": bash(**call.input)} for call in calls]
        said += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]


def chat(is_streamed):
    import openai

    client, said = openai.OpenAI(), [{"role": "user", "content": TASK}]
    asked = {"model": "gpt-5.1", "tools": [{"type": "function", "function": {"name": "bash", "parameters": SCHEMA}}]}
    while True:
        if is_streamed:
            with client.chat.completions.stream(messages=said, **asked) as stream:
                [choice] = stream.get_final_completion().choices
        else:
            [choice] = client.chat.completions.create(messages=said, **asked).choices
        print(choice.message.content)
        if choice.finish_reason != "tool_calls":
            return
        said.append(choice.message)
        for call in choice.message.tool_calls:
            said.append(
                {"role": "tool", "tool_call_id": call.id, "content": bash(**json.loads(call.function.arguments))}
            )


def responses(is_streamed):
    import openai

    client, said = openai.OpenAI(), [{"role": "user", "content": TASK}]
    asked = {"model": "gpt-5.1", "tools": [{"type": "function", "name": "bash", "parameters": SCHEMA}]}
    while True:
        if is_streamed:
            with client.responses.stream(input=said, **asked) as stream:
                reply = stream.get_final_response()
        else:
            reply = client.responses.create(input=said, **asked)
        print(reply.output_text)
        calls = [item for item in reply.output if item.type == "function_call"]
        if not calls:
            return
        said += reply.output
        for call in calls:
            output = bash(**json.loads(call.arguments))
            said.append({"type": "function_call_output", "call_id": call.call_id, "output": output})


def gemini(is_streamed):
    from google import genai

    def bash(command: str) -> str:
        """Run a shell command. The SDK calls this by itself."""
        return globals()["bash"](command)

    client = genai.Client()
    config = {"tools": [bash], "automatic_function_calling": {"maximum_remote_calls": 1000}}
    conversation = client.chats.create(model="gemini-3.1-pro-preview-customtools", config=config)
    for reply in conversation.send_message_stream(TASK) if is_streamed else [conversation.send_message(TASK)]:
        print(*(part.text for part in reply.parts or [] if part.text))


def agent(_):
    import anyio
    from claude_agent_sdk import ClaudeAgentOptions, query

    async def work():
        async for message in query(prompt=TASK, options=ClaudeAgentOptions(allowed_tools=["Bash"])):
            print(getattr(message, "result", ""))

    anyio.run(work)


for word in sys.argv[1:]:
    globals()[word.removesuffix("-stream")](word.endswith("-stream"))
