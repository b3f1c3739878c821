"""signoff, with default settings."""

from sqlalchemy import text as sql

from benchmarks.peers import KEY, MODEL, PROMPT, REFUND, look_up
from signoff import AgentPipeline, AgentPreset, LLMConfig, ToolContext, register_llm, register_tool


def refund(order_id: int, ctx: ToolContext) -> str:
    """Refund an order."""
    ctx.session.execute(sql(REFUND))
    return f"Order {order_id} is refunded."


class Contender:
    def __init__(self, url, path, **settings):
        register_llm(1, LLMConfig(url, KEY, MODEL))
        register_tool("look_up", look_up, effect="read")
        register_tool("refund", refund, effect="database")
        self.pipeline = AgentPipeline(path)
        self.agent, self.gated = (
            self.pipeline.agent(AgentPreset(apid=tool, prompt=PROMPT, llm_level=1, tools=[tool], **settings))
            for tool in ("look_up", "refund")
        )

    def run(self, text, thread):
        return self.agent.run(text, thread).output_text

    def stream(self, text, thread):
        return "".join(event.text for event in self.agent.stream(text, thread) if event.type == "text")

    def approve(self, text, thread):
        [approval] = self.gated.run(text, thread).approvals
        self.pipeline.approvals.approve(approval.id, by="benchmark")
        return self.pipeline.resume(thread).output_text
