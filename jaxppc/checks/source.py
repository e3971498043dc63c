"""What a result keeps of its model and design, so that they can be run again with other parameters."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxppc.checks.events.design import EventDesign
from jaxppc.core.trial import Trial
from jaxppc.simulation.chain import Chain


class ModelSource(NamedTuple):
    model: Chain
    trial: Trial
    summaries: dict[str, Any]
    key: Any


class EventSource(NamedTuple):
    model: Any  # The hazard, refined as far as it needs, and integrated over any effects.
    design: EventDesign
    samples: dict[str, np.ndarray]  # `[group, time, replicate]`, before any refit is allowed for.


Source: TypeAlias = ModelSource | EventSource
