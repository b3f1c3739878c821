from html.parser import HTMLParser
from itertools import pairwise
from xml.etree import ElementTree

import pytest
from IPython.core.formatters import DisplayFormatter
from sqlalchemy import text

from signoff import AgentPipeline, AgentPreset, ToolContext
from signoff.display.graph import graph_svg
from signoff.graphs.wiring import EDGES
from signoff.testing import ScriptedModel, call
from signoff.tools.definition import define_tool

MARKUP = '"><img src=x onerror=alert(1)> $1 & $2'


class Page(HTMLParser):
    """What Jupyter would show of an object."""

    def __init__(self, shown):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(DisplayFormatter().format(shown)[0]["text/html"])

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_every_display_shows_users_text_as_text(database):
    def rename(name: str, ctx: ToolContext) -> str:
        """Rename every customer."""
        ctx.session.execute(text("UPDATE customer SET name = :name"), {"name": name})
        return name

    model = ScriptedModel([call("rename", name=MARKUP), MARKUP + "\u202e"])
    pipeline = AgentPipeline(database, llm_client=model, tools=[define_tool(rename, effect="database")])
    with pipeline.database.write() as sql:
        sql.execute(
            "INSERT INTO customer (name, created_time, updated_time) VALUES ('Mei', '2026-01-01', '2026-01-01')"
        )
    agent = pipeline.agent(AgentPreset(apid=MARKUP, prompt="", llm_level=0, tools=["rename"]))
    paused = agent.run(MARKUP, MARKUP)
    approval = pipeline.approvals.approve(paused.approvals[0].id, by=MARKUP, reason=MARKUP)
    done = pipeline.resume(MARKUP)
    for shown in (paused, approval, done, pipeline.memory(MARKUP), agent, agent.graph):
        page = Page(shown)
        assert MARKUP in page.text
        assert "\u202e" not in page.text
        assert page.tags <= {"div", "span", "table", "tr", "th", "td", "svg", "g", "path", "polygon", "rect", "text"}
    assert 'name"Mei"' in Page(paused).text
    assert "svg" in Page(agent.graph).tags


def drawn(svg, kind):
    groups = [group.attrib for group in ElementTree.fromstring(svg) if kind in group.get("class")]
    return {each.get("data-node") or (each["data-from"], each["data-to"]) for each in groups}


def test_the_drawing_has_every_node_and_edge_of_the_compiled_graph(database):
    pipeline = AgentPipeline(database, llm_client=ScriptedModel([]))
    graph = pipeline.agent(AgentPreset(apid="a", prompt="", llm_level=0, tools=[])).graph
    svg = graph._repr_mimebundle_()["image/svg+xml"]
    assert drawn(svg, "node") == set(graph.get_graph().nodes)
    assert drawn(svg, "edge") == {(edge.source, edge.target) for edge in graph.get_graph().edges}
    assert "style" not in svg


@pytest.mark.parametrize(
    ("path", "lit"),
    [
        ([], []),
        (["budget", "llm", "approval"], ["__start__", "budget", "llm", "approval"]),
        (["tools", "cancelled"], ["tools", "cancelled", "__end__"]),
    ],
)
def test_a_path_is_marked(path, lit):
    assert drawn(graph_svg(EDGES, path), "visited") == {*lit, *pairwise(lit)}


def test_a_nodes_name_stays_text():
    assert MARKUP in drawn(graph_svg({MARKUP: ["done"], "done": ["__end__"]}, [MARKUP]), "visited")
