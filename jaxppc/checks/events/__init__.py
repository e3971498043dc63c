"""Checks of event times."""
