"""Levels, the model behind a level, its window and its cost. Import the submodules: this one stays light."""
