"""What each provider does differently, as one table."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Provider:
    """One provider's dialect. The defaults suit any OpenAI-compatible server."""

    name: str
    base_url: str | None = None
    key_variable: str | None = None
    """Where its users keep their key. `None` with a `base_url` is a local server that needs none."""
    urls: str | None = None
    """A pattern for the base URLs that are this provider's."""
    models: str | None = None
    """A pattern for its model names, which keep their dialect behind a gateway."""
    catalogue: str | None = None
    """Its id in genai-prices."""
    context: int = 32_000
    """The window of a model that the catalogue lacks."""
    output_cap: str = "max_tokens"
    takes_reasoning: bool = True
    reasoning_filler: str | None = None
    """What stands in for reasoning where an assistant message must have some."""
    response_format: Literal["json_schema", "json_object"] | None = None
    format_with_tools: bool = False
    """False where the format is a grammar, which would leave the model no way to call a tool."""
    responses_models: str | None = None
    """A pattern for the models that need the Responses API, at least with tools."""
    cuts_silently: bool = False


COMPATIBLE = Provider(name="compatible")

PROVIDERS = {
    provider.name: provider
    for provider in (
        Provider(
            name="openai",
            base_url="https://api.openai.com/v1",
            key_variable="OPENAI_API_KEY",
            urls=r"https://(\w+\.)?api\.openai\.com(/|$)",
            models=r"gpt-\d|o\d",
            catalogue="openai",
            output_cap="max_completion_tokens",
            takes_reasoning=False,
            response_format="json_schema",
            format_with_tools=True,
            responses_models=r".*codex|(gpt-5[.\d]*|o\d)-pro|gpt-5\.[6-9]|gpt-[6-9]",
        ),
        Provider(
            name="deepseek",
            base_url="https://api.deepseek.com",
            key_variable="DEEPSEEK_API_KEY",
            urls=r"https://api\.deepseek\.com(/|$)",
            models=r"deepseek-[^:]*$",
            catalogue="deepseek",
            reasoning_filler="",
            response_format="json_object",
            format_with_tools=True,
        ),
        Provider(
            name="moonshot",
            base_url="https://api.moonshot.ai/v1",
            key_variable="MOONSHOT_API_KEY",
            urls=r"https://api\.moonshot\.(ai|cn)(/|$)",
            models=r"(kimi|moonshot)-[^:]*$",
            catalogue="moonshotai",
            output_cap="max_completion_tokens",
            reasoning_filler=" ",
            response_format="json_object",
        ),
        Provider(
            name="glm",
            base_url="https://api.z.ai/api/paas/v4",
            key_variable="ZAI_API_KEY",
            urls=r"https://(api\.z\.ai|open\.bigmodel\.cn)(/|$)",
            catalogue="zai",
            response_format="json_object",
        ),
        Provider(
            name="ollama",
            base_url="http://localhost:11434/v1",
            urls=r"https?://[^/]+:11434(/|$)",
            context=4_096,
            response_format="json_schema",
            cuts_silently=True,
        ),
        Provider(name="vllm", base_url="http://localhost:8000/v1", response_format="json_schema"),
        Provider(name="llamacpp", base_url="http://127.0.0.1:8080/v1", response_format="json_schema"),
        COMPATIBLE,
    )
}

# Gateways pass on the errors of whoever is behind them, so every provider's wording is tried on every error.
OVERFLOW = re.compile(
    "|".join(
        (
            r"context[ _]?(length|window)[ _]?exceeded",  # OpenAI, LiteLLM
            r"exceeds? the (context window|configured limit)",  # OpenAI
            r"maximum (context|model) length|max_model_len|context length is only",  # DeepSeek, vLLM
            r"input token length too long|exceeded model token limit",  # Moonshot
            r"^1261 |prompt exceeds max length",  # GLM
            r"exceed_context_size_error|exceeds the available context size",  # llama.cpp
            r"(longer than|exceeds) the context length",  # Ollama
            r"(prompt|input) is too long|exceeds the maximum number of tokens",  # Anthropic, Gemini
        )
    ),
    re.IGNORECASE,
)
SPENT_CREDIT = re.compile(
    "|".join(
        (
            r"insufficient_quota|credit_balance_exhausted|(usage|spend)_limit_exceeded",  # OpenAI
            r"insufficient (account )?(balance|credit)|credit balance is too low",  # DeepSeek, gateways
            r"exceeded_current_quota_error",  # Moonshot
            r"^1113 ",  # GLM
        )
    ),
    re.IGNORECASE,
)


@lru_cache(maxsize=256)
def find_provider(name: str | None, base_url: str, model_name: str) -> Provider:
    """The named provider, else the one that owns the URL, else a compatible server in the model's dialect."""
    if name:
        return PROVIDERS[name]
    for provider in PROVIDERS.values():
        if provider.urls and re.match(provider.urls, base_url, re.IGNORECASE):
            return provider
    for provider in PROVIDERS.values():
        if provider.models and re.match(provider.models, model_name):
            return replace(
                COMPATIBLE,
                catalogue=provider.catalogue,
                output_cap=provider.output_cap,
                reasoning_filler=provider.reasoning_filler,
            )
    return COMPATIBLE
