"""One request from each kind of client that does not obey the proxy variables by itself."""

import asyncio
import json

import aiohttp
import httpx
import openai
import urllib3

URL = "https://api.openai.com/v1/chat/completions"
ASKED = {"model": "gpt-5.1", "messages": [], "max_completion_tokens": 100}
HEADERS = {"Authorization": "Bearer dummy", "Content-Type": "application/json"}


async def ask_in_a_loop():
    client = httpx.AsyncClient(transport=httpx.AsyncHTTPTransport(retries=2))
    await openai.AsyncOpenAI(http_client=client).chat.completions.create(**ASKED)
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await (await session.post(URL, json=ASKED, headers=HEADERS)).read()


client = openai.DefaultHttpxClient(trust_env=False)
openai.OpenAI(http_client=client).chat.completions.create(**ASKED)
urllib3.request("POST", URL, body=json.dumps(ASKED), headers=HEADERS)
asyncio.run(ask_in_a_loop())
