"""Summaries, applied alike to the observed trial and to each replicate."""
