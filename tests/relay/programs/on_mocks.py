"""A project's tests, which mock the API at its own URL. The first run records the cassette."""

import httpx
import openai
import requests
import responses
import respx
import vcr

URL = "https://api.openai.com/v1/chat/completions"
REPLY = {"choices": [{"message": {"content": "Mocked."}}]}


def ask(**options):
    reply = openai.OpenAI(api_key="made-up", **options).chat.completions.create(model="gpt-5.1", messages=[])
    return reply.choices[0].message.content


with respx.mock as router:
    router.post(URL).respond(json=REPLY)
    assert httpx.post(f"{openai.OpenAI().base_url}chat/completions").json() == REPLY

with responses.RequestsMock() as mock:
    mock.post(URL, json=REPLY)
    assert requests.post(f"{openai.OpenAI().base_url}chat/completions").json() == REPLY

with vcr.use_cassette("cassette.yaml", record_mode="once"):
    assert ask() == "side"
