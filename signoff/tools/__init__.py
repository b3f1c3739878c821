"""Tools: how they are defined, checked and run."""
