"""Hazard models and their per-subject predictions."""
