"""One step of the graph: a node, and LangGraph's writers that apply its update."""

from contextvars import copy_context
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph.pregel._read import PregelNode


class LeanStep(Runnable[Any, Any]):
    """Stands in for LangGraph's own step, and leaves out its callback plumbing when no handler is attached.

    That saves about 3% of a run's CPU. With a handler (tracing, the `messages` stream) LangGraph's own step runs.
    """

    def __init__(self, node: PregelNode) -> None:
        assert node.node is not None
        self._stock, self._node, self._writers = node.node, node.bound, node.flat_writers

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if has_handlers(config):
            return self._stock.invoke(input, config, **kwargs)
        context = copy_context()
        context.run(var_child_runnable_config.set, config)
        return self._write(context.run(self._node.invoke, input, config), config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if has_handlers(config):
            return await self._stock.ainvoke(input, config, **kwargs)
        outer = var_child_runnable_config.set(config)
        try:
            return self._write(await self._node.ainvoke(input, config), config)
        finally:
            var_child_runnable_config.reset(outer)

    def _write(self, update: Any, config: RunnableConfig | None) -> Any:
        for writer in self._writers:
            writer.invoke(update, config)
        return update


def has_handlers(config: RunnableConfig | None) -> bool:
    return bool(getattr(config and config.get("callbacks"), "handlers", None))
