"""How a misfit depends on the parameters, and how to remove it."""
