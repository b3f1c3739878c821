"""`signoff graph`."""

from signoff.cli import output
from signoff.cli.arguments import Apid
from signoff.cli.options import load_app, options, pipeline, require_database


def graph(apid: Apid) -> None:
    """Print a preset's graph as Mermaid. It needs no level and no key.

    Examples:
      signoff graph shop > shop.mmd
      signoff --json graph shop
    """
    load_app()  # it may store the preset
    require_database()
    runner = pipeline().runner
    drawn = runner.graph_of(runner.resolver.resolve(apid, with_model=False)).get_graph()
    if options.json:
        edges = [{"source": edge.source, "target": edge.target} for edge in drawn.edges]
        output.emit({"nodes": list(drawn.nodes), "edges": edges, "mermaid": drawn.draw_mermaid()}, "")
    else:
        output.write(drawn.draw_mermaid())
