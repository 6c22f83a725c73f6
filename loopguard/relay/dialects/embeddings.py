"""OpenAI's and Google's embeddings. Their replies give usage as those of Chat Completions and Gemini do."""

from loopguard.core.events import Json
from loopguard.relay.dialects.base import Request


class EmbeddingsRequest(Request):
    """A request to `/embeddings`, or to `/models/MODEL:embedContent` or `:batchEmbedContents`. It has no output."""

    framing_tokens = 0

    def __init__(self, path: str, body: Json) -> None:
        super().__init__(path, body)
        self.model = path.rpartition("/")[2].rpartition(":")[0] or self.model
        self.output_limit = 0
