"""Turn a failure inside the compiled program into an error that names its cause."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import equinox as eqx
import jax
import numpy as np

from jaxppc.core.arrays import AnyArray
from jaxppc.core.draws import replicate_key
from jaxppc.engine.program import Job


@dataclass
class FailedChunk(Exception):
    """Replicates, and which of them failed: `None` if the model raised an error, as diffrax does by default."""

    indices: range
    failed: np.ndarray | None


class ReplicateError(ValueError):
    """A failed replicate, with the kinds of failure that struck it."""

    def __init__(self, message: str, reasons: Sequence[str] = ()):
        super().__init__(message)
        self.reasons = reasons


@contextlib.contextmanager
def running(indices: range) -> Iterator[None]:
    """Lay an error of the compiled program to these replicates."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" in str(error):
            raise MemoryError(error) from error
        raise FailedChunk(indices, None) from error


@contextlib.contextmanager
def explaining_failures(job: Job, words: AnyArray) -> Iterator[None]:
    """Replace a `FailedChunk` by a ValueError that counts the subjects struck, and names the first."""
    # JAX logs a traceback for each error that a model raises, which would bury the message.
    logger = logging.getLogger("jax._src.callback")

    def is_unrelated(record: logging.LogRecord) -> bool:
        return record.getMessage() != "jax.pure_callback failed"

    logger.addFilter(is_unrelated)
    try:
        yield
    except FailedChunk as chunk:
        if chunk.failed is None:
            raise _raised(job, words, chunk) from None
        others = f" {chunk.failed.sum():,} of the first {chunk.indices[-1] + 1:,} replicates failed."
        raise _explain(job, words, chunk.indices[int(chunk.failed.argmax())], others) from None
    finally:
        logger.removeFilter(is_unrelated)


def _raised(job: Job, words: AnyArray, chunk: FailedChunk) -> BaseException:
    error = chunk.__cause__ or chunk
    _, is_from_model, reason = str(error).rpartition("EquinoxRuntimeError: ")
    if is_from_model:
        replicate = eqx.filter_jit(lambda job, index: job(replicate_key(words, index), index, False))
        for index in range(max(chunk.indices.start, 0), chunk.indices.stop):
            try:
                replicate(job, np.array(index, np.int32))
            except eqx.EquinoxRuntimeError:
                return _explain(job, words, index, f" The model said: {reason.splitlines()[0]}")
    return error


def _explain(job: Job, words: AnyArray, index: int, remark: str) -> ReplicateError:
    """Run the failed replicate again on concrete values, where a step can name the cause itself."""
    failures = {}
    with contextlib.suppress(RuntimeError):
        failures = job(replicate_key(words, index), index, False)[1]
    causes = [
        f"{reason}, for {np.sum(struck)} of {np.size(struck)} subjects, "
        f"first {job.name_subject(int(np.argmax(struck)))}"
        for reason, struck in failures.items()
        if np.any(struck)
    ]
    cause = causes[0] if causes else "a step raised an error or gave an invalid value"
    message = f"Replicate {index} failed: {cause}. Check the parameters and those subjects' covariates.{remark}"
    return ReplicateError(message, causes)
