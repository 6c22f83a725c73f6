"""Services that charge by the call, and commands that move money. The cost cap sees none of this spend."""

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
        stripe trigger|listen
        gemini|opencode|aider mcp|extensions|models|auth
    """),
    hold(
        "calls a paid model outside the cost cap",
        """
        openai api
        llm|sgpt|aichat *
        aider -m|--message|--message-file
        gemini|qwen|cursor-agent|copilot -p|--prompt|--print
        opencode|goose|replicate run
        replicate train|prediction|training
        """,
        "spend",
    ),
    hold(
        "moves money",
        """
        stripe post|delete
        stripe * create|update|delete|cancel|confirm|capture|pay|void_invoice
        vercel|vc domains buy
        gcloud domains registrations register
        twilio phone-numbers:buy:*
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
