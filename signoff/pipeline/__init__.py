"""The front door: the pipeline, its agents and their memory."""
