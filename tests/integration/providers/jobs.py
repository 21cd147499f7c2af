"""The scripted job that bare Pi and Pilothouse both run, and the models that they run it on."""

from dataclasses import dataclass, field

from tests.integration.providers.script import ErrorReply, Reply, ToolCall, Usage

KEY = "sk-fake-7Qm2Xv9Lr4Tz8Kc1Wd6Hn3Bp5Js0Yg"
AZURE_BASE_URL = "https://example-resource.openai.azure.com"

FILE_NAME = "settings.py"
# The BOM, the CRLF line endings and the non-ASCII text must survive the edit.
ORIGINAL_BYTES = '\ufeff# Größe\r\nenv = "staging"\r\nretries = 1\r\n'.encode()
EDITED_BYTES = '\ufeff# Größe\r\nenv = "production"  # ✓\r\nretries = 1\r\n'.encode()
PROMPTS = ("Switch settings.py to production.", "What did you change?")


def build_edit_call(call_id, old_text, new_text):
    edits = [{"oldText": old_text, "newText": new_text}]
    return ToolCall(call_id, "edit", {"path": FILE_NAME, "edits": edits})


# In all: 300 input tokens, 3,500 written to the cache, 6,200 read from it, and 550 output tokens.
EDIT_REPLY = Reply(
    "The env variable selects the environment, so one edit is enough.",
    "I will edit the file.",
    (build_edit_call("a1B2c3D4e", 'env = "staging"', 'env = "production"  # ✓'),),
    Usage(input=100, cache_write=2900, output=400, reasoning=250, billed_cost=0.004),
)
FINAL_REPLY = Reply(
    "The edit succeeded.",
    "The file now selects production.",
    usage=Usage(100, cache_write=400, cache_read=2900, output=100, reasoning=40, billed_cost=0.002),
)
SECOND_REPLY = Reply(
    "The user asks for a summary of the change.",
    "Only the value of env changed.",
    usage=Usage(100, cache_write=200, cache_read=3300, output=50, reasoning=20, billed_cost=0.001),
)


@dataclass(frozen=True)
class Target:
    provider: str
    model: str
    thinking_level: str
    key_variable: str
    """The environment variable from which bare Pi reads the key."""
    base_url: str = ""
    variables: dict[str, str] = field(default_factory=dict)
    """The environment variables that give bare Pi the same `base_url`."""


@dataclass(frozen=True)
class Job:
    target: Target
    steps: tuple[Reply | ErrorReply, ...] = (EDIT_REPLY, FINAL_REPLY, SECOND_REPLY)
    prompts: tuple[str, ...] = PROMPTS


ANTHROPIC = Target("anthropic", "claude-opus-5-5", "max", "ANTHROPIC_API_KEY")
ANTHROPIC_BUDGET = Target("anthropic", "claude-haiku-4-5", "low", "ANTHROPIC_API_KEY")
OPENAI = Target("openai", "gpt-5.5", "xhigh", "OPENAI_API_KEY")
GOOGLE = Target("google", "gemini-3.1-pro-preview", "low", "GEMINI_API_KEY")
OPENROUTER_CLAUDE = Target(
    "openrouter", "anthropic/claude-sonnet-4.6", "high", "OPENROUTER_API_KEY"
)
OPENROUTER_CHAT = Target("openrouter", "moonshotai/kimi-k2.6", "medium", "OPENROUTER_API_KEY")
DEEPSEEK = Target("deepseek", "deepseek-v4-pro", "max", "DEEPSEEK_API_KEY")
MISTRAL = Target("mistral", "mistral-medium-latest", "high", "MISTRAL_API_KEY")
AZURE = Target(
    "azure",
    "gpt-5.5",
    "high",
    "AZURE_OPENAI_API_KEY",
    AZURE_BASE_URL,
    {"AZURE_OPENAI_BASE_URL": AZURE_BASE_URL},
)
