"""Services that charge by the call, and commands that move money.

The agents that loopguard recognises are not here: one that a call starts is metered and gated like the first. The relay
meters these other clients of a model only where they inherit its variables, which they do not from a recognised agent.
"""

from loopguard.gate.rules.table import hold, let

# A request that writes to one of these is spend. A name covers its subdomains.
HOSTS = """api.openai.com openai.azure.com api.anthropic.com generativelanguage.googleapis.com aiplatform.googleapis.com
openrouter.ai api.mistral.ai api.cohere.com api.cohere.ai api.groq.com api.together.xyz api.deepseek.com api.x.ai
api.perplexity.ai api.fireworks.ai api.replicate.com api.elevenlabs.io api.stability.ai fal.run api.runpod.io
api.stripe.com paypal.com api.coinbase.com"""

RULES = [
    let("""
        openai api *.list|*.get|*.retrieve
        llm models|logs|keys|plugins|install|uninstall|templates|aliases
        stripe trigger|listen|samples
    """),
    hold(
        "calls a paid model, which the cost cap may not see",
        """
        openai api
        llm|sgpt|aichat *
        aider -m|--message|--message-file
        qwen|cursor-agent|copilot -p|--prompt|--print
        goose|replicate run
        replicate train|prediction|training
        """,
        "spend",
    ),
    hold(
        "moves money",
        """
        stripe post|delete
        stripe * create|update|delete|cancel|confirm|capture|pay|void_invoice
        gcloud domains registrations register
        cast send|publish
        forge script|create --broadcast
        solana|spl-token transfer
        bitcoin-cli send*
        """,
        "spend",
    ),
]


def is_paid(host: str) -> bool:
    """Whether requests to the host are billed."""
    return any(f".{host}".endswith(f".{paid}") for paid in HOSTS.split())
