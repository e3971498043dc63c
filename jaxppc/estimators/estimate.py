"""What all estimates share."""

import equinox as eqx
import numpy as np

from jaxppc.core.arrays import is_traced
from jaxppc.core.module import Module


class Estimate(Module):
    """Named arrays, which print as their values."""

    def __repr__(self) -> str:
        if is_traced(self):
            return eqx.tree_pformat(self)
        fields = (
            f"  {name}={np.array2string(np.asarray(x), precision=4, threshold=12)}," for name, x in vars(self).items()
        )
        return "\n".join([f"{type(self).__name__}(", *fields, ")"])
