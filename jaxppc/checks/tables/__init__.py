"""Checks of what another program has simulated or predicted."""
