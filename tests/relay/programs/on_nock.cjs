// A project's test, which mocks the API at its own URL: node on_nock.cjs PATH-OF-NOCK
const reply = { choices: [{ message: { content: "Mocked." } }] };
const { default: nock = require(process.argv[2]) } = require(process.argv[2]);
nock.disableNetConnect();
nock("https://api.openai.com").post("/v1/chat/completions").reply(200, reply);

new (require("openai").OpenAI)({ apiKey: "made-up" }).chat.completions
  .create({ model: "gpt-5.1", messages: [] })
  .then(({ choices }) => require("assert").equal(choices[0].message.content, "Mocked."));
