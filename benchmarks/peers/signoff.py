"""signoff, with default settings."""

import asyncio

from benchmarks.peers import KEY, MODEL, PROMPT, look_up
from signoff import AgentPipeline, AgentPreset, LLMConfig, register_llm, register_tool


class Contender:
    def __init__(self, url, path, tool=look_up, effect="read", **settings):
        register_llm(1, LLMConfig(url, KEY, MODEL))
        self.loop, name = asyncio.Runner(), tool.__name__
        register_tool(name, tool, effect=effect)
        self.pipeline = AgentPipeline(path)
        self.agent = self.pipeline.agent(AgentPreset(apid=name, prompt=PROMPT, llm_level=1, tools=[name], **settings))

    def run(self, text, thread):
        return self.agent.run(text, thread).output_text

    def arun(self, text, thread):
        return self.loop.run(self.agent.arun(text, thread)).output_text

    def stream(self, text, thread):
        return "".join(event.text for event in self.agent.stream(text, thread) if event.type == "text")
