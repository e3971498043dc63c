"""Observed against predicted risk, without simulation."""
