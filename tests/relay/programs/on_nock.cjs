// A project's test, which mocks the API at its own URL.
const reply = { choices: [{ message: { content: "Mocked." } }] };
require("nock")("https://api.openai.com").post("/v1/chat/completions").reply(200, reply);

new (require("openai").OpenAI)({ apiKey: "made-up" }).chat.completions
  .create({ model: "gpt-5.1", messages: [] })
  .then(({ choices }) => require("assert").equal(choices[0].message.content, "Mocked."));
