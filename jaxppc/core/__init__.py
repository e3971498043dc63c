"""Trials, strata, ordering and random draws: what every other layer stands on."""
