"""Quick chat, for a first script: a model, a memory and some functions, on the same graph as any agent."""

from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from signoff.chat.clients import Chat, Deepseek, Moonshot, Ollama, OpenAI
from signoff.chat.response import Response
from signoff.pipeline.memory import Memory
from signoff.tools.definition import Argument, tool

__all__ = [
    "AIMessage",
    "Argument",
    "Chat",
    "Deepseek",
    "HumanMessage",
    "Memory",
    "Moonshot",
    "Ollama",
    "OpenAI",
    "Response",
    "SystemMessage",
    "ToolMessage",
    "tool",
]
