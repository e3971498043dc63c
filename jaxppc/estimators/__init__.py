"""Nonparametric estimates from right-censored event times."""
