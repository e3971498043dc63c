"""Runs any model and any summaries over many replicates."""
