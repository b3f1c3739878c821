"""A preset becomes a LangGraph graph: resolution, state and wiring."""
