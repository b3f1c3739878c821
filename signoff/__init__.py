"""Agents that change real business data and ask first."""
