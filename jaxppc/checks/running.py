"""Run a check to its end: in flat memory, on all hosts, to a stated precision, and with a checkpoint.

The first replicates are kept, and give the bands. Later ones only add to running totals.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxppc.checks.checkpoint import Checkpoint, Progress, joined
from jaxppc.checks.experiment import Experiment
from jaxppc.comparison.compare import Replicated, compare_all
from jaxppc.comparison.joint import JointRule
from jaxppc.comparison.result import SAMPLE_SIZE, Comparison, fewest_replicates
from jaxppc.comparison.tally import Tally
from jaxppc.core.arrays import is_traced
from jaxppc.core.draws import key_words
from jaxppc.core.validation import count, number
from jaxppc.engine.driver import MAX_REPLICATES, Runner
from jaxppc.engine.failure import ReplicateError
from jaxppc.engine.hosts import Arrays, Hosts
from jaxppc.engine.progress import progress_bar

REPLICATES = 1999
KEPT_REPLICATES, KEPT_VALUES = 2**20, 2**26
SEGMENT_SECONDS = 10.0  # Hosts report, and a checkpoint is written, about this often.
_RECHECKED = 32
_COPIES = 4  # The comparison holds the kept values, pooled and sorted, and works on them.

Summaries = dict[str, Replicated]


class Execution(NamedTuple):
    """The arguments of `check` that say how much to simulate, and where."""

    key: Any
    replicates: int
    precision: float | None
    checkpoint: Any
    devices: Any
    chunk_size: int | None


def how_many(replicates: int | None, precision: float | None = None) -> int:
    """The number of replicates or, with a precision, the most."""
    if precision is not None and not 1e-9 <= number(precision, "precision") < 0.5:
        raise ValueError(f"precision is a tail's Monte Carlo error, such as 0.001, but is {precision}.")
    if replicates is None:
        return REPLICATES if precision is None else int(np.clip(5 / precision**2, KEPT_REPLICATES, MAX_REPLICATES))
    if count(replicates, "replicates") > MAX_REPLICATES:
        raise ValueError(f"replicates is {replicates:,}, above the limit of {MAX_REPLICATES:,}.")
    return int(replicates)


class Outcome(NamedTuple):
    comparisons: dict[str, Comparison]
    joint_tail: float
    kept: Summaries  # As the experiment gives them.
    simulated: int
    cautions: tuple[str, ...]


def run_check(
    experiment: Experiment,
    execution: Execution,
    level: float,
    joint: JointRule,
    derive: Callable[[Summaries], Summaries] = dict,
) -> Outcome:
    """Compare `derive` of the experiment's summaries. It gets some replicates at a time, and may leave any out."""
    words = key_words(execution.key)
    if is_traced(experiment, words, jnp.zeros(())):
        raise ValueError("A check cannot run under jit, vmap or grad. Use simulate and compare there.")
    hosts = Hosts(execution.devices is None)

    def runner_for(refinement: int) -> Runner:
        runner = Runner(
            experiment.refined_by(refinement), words, execution.replicates, execution.chunk_size, execution.devices
        )
        runner.require_storable(min(_most_kept(runner), execution.replicates), _COPIES, "smaller summaries")
        return runner

    def fingerprint() -> str:
        return f"{runner.fingerprint} {list(map(str, derive(observed)))}"

    def resumed() -> tuple[Checkpoint | None, Progress]:
        checkpoint = None if execution.checkpoint is None else Checkpoint(execution.checkpoint, fingerprint())
        return checkpoint, Progress() if checkpoint is None else checkpoint.load()

    runner = hosts.together(lambda: runner_for(0))  # This also waits for the last run's checkpoint to be written.
    observed = experiment.observe()
    checkpoint, progress = hosts.together(resumed)
    hosts.require_agreement(
        lambda: f"{fingerprint()} {execution.replicates} {execution.precision} {progress.done} {bool(checkpoint)}"
    )
    if progress.done > execution.replicates and execution.precision is None:
        raise ValueError(
            f"The checkpoint holds {progress.done:,} replicates. Ask for at least as many, or use another path."
        )
    while True:
        own = runner_for(progress.refinement) if progress.refinement else runner
        run = _Run(own, hosts, checkpoint, progress, observed, derive, (level, joint))
        try:
            return run.finish(max(execution.replicates, progress.done), execution.precision)
        except ReplicateError as error:
            experiment.refined_by(progress.refinement).finer(error)
            progress = Progress(refinement=progress.refinement + 1)


def _most_kept(runner: Runner) -> int:
    return min(KEPT_REPLICATES, max(KEPT_VALUES // runner.cells, SAMPLE_SIZE))


class _Run:
    def __init__(
        self,
        runner: Runner,
        hosts: Hosts,
        checkpoint: Checkpoint | None,
        progress: Progress,
        observed: Summaries,
        derive: Callable[[Summaries], Summaries],
        rules: tuple[float, JointRule],
    ):
        self.runner, self.hosts, self.checkpoint, self.progress = runner, hosts, checkpoint, progress
        self.observed, self.derive, self.rules = observed, derive, rules
        self._saved, self._saved_at = progress, time.monotonic()
        self._segment = hosts.count * hosts.largest(runner.width)  # Fewer replicates would take as long.

    def finish(self, most: int, precision: float | None) -> Outcome:
        first = most if precision is None else max(self.progress.target, REPLICATES, fewest_replicates(self.rules[0]))
        self.hosts.together(self._require_same_replicates)
        self.progress, outcome = replace(self.progress, target=min(first, most)), None
        try:
            with progress_bar(most if precision is None else None) as advance:
                advance(max(self.progress.done, 0))

                def advance_all(own: int) -> None:
                    advance(own * self.hosts.count)

                while True:
                    done = self.progress.done
                    self._keep(advance_all)
                    if outcome is None or self.progress.done > done:
                        outcome = self._compare_kept()
                    comparisons = self._tally(outcome.comparisons, advance_all)
                    needed = 0 if precision is None else self._needed(comparisons, outcome.joint_tail, precision)
                    if needed <= self.progress.done or self.progress.done == most:
                        break
                    # Decisions fall at numbers that depend on the replicates alone, whatever the hardware.
                    self.progress = replace(self.progress, target=min(math.ceil(1.05 * needed), most))
        finally:
            self._save(0)
        short = f"{most:,} replicates did not reach a precision of {precision}. That needs about {needed:,}."
        return outcome._replace(
            comparisons=comparisons, simulated=self.progress.done, cautions=(short,) * (needed > most)
        )

    def _require_same_replicates(self) -> None:
        """A fingerprint cannot see into a callback, so simulate a few of a checkpoint's replicates again."""
        if self.checkpoint is None or not self.progress.kept:
            return
        again = self.runner.collect(range(-1, min(self.progress.done, _RECHECKED)), lambda _: None)
        pairs = zip(self.progress.kept[0], again, strict=True)
        # On other hardware, rounding may move the odd subject across a threshold.
        same = [
            np.isclose(old[..., : new.shape[-1]], new, rtol=1e-4, atol=1e-6, equal_nan=True).mean()
            for old, new in pairs
        ]
        if min(same) < 0.9:
            raise ValueError(
                f"'{self.checkpoint.path}' belongs to another model: its replicates come out differently now. "
                "Choose another path, or delete it to start again."
            )

    def _keep(self, advance: Callable[[int], None]) -> None:
        stop = min(self.progress.target, _most_kept(self.runner))
        for done, parts in self._segments(stop, lambda indices: self.runner.collect(indices, advance)):
            self.progress = replace(self.progress, done=done, kept=[*self.progress.kept, *parts])

    def _compare_kept(self) -> Outcome:
        stored = joined(self.progress.kept)
        self.progress = replace(self.progress, kept=[stored])
        self.observed = {
            name: x._replace(twin=values[..., 0].copy())
            for (name, x), values in zip(self.observed.items(), stored, strict=True)
        }
        kept = self._with_replicates([values[..., 1:] for values in stored])
        summaries = self.derive(kept)
        left, total = len(next(iter(summaries.values())).replicates), stored[0].shape[-1] - 1
        if left < max(fewest_replicates(self.rules[0]), total / 2):
            raise ValueError(
                f"{total - left:,} of {total:,} refits failed, too many for a check. "
                "Free fewer parameters, or pass refit=False."
            )
        comparisons, joint_tail = compare_all(summaries, *self.rules)
        return Outcome(comparisons, float(joint_tail), kept, total, ())

    def _tally(self, kept: Mapping[str, Comparison], advance: Callable[[int], None]) -> dict[str, Comparison]:
        def of_chunk(chunk: range, values: Arrays) -> tuple[int, Arrays]:
            summaries = self.derive(self._with_replicates(values))
            return len(chunk), [part for name, x in kept.items() for part in Tally.of(summaries[name].replicates, x)]

        def work(indices: range) -> Arrays:
            totals: Arrays = []
            for size, parts in self.runner.map(indices, of_chunk):
                totals = _added([totals, parts])
                advance(size)
            return totals

        for done, parts in self._segments(self.progress.target, work):
            self.progress = replace(self.progress, done=done, tallies=_added([self.progress.tallies, *parts]))
        totals, size = self.progress.tallies, len(Tally._fields)
        return {
            name: Tally(*totals[k * size : (k + 1) * size]).added_to(x) if totals else x
            for k, (name, x) in enumerate(kept.items())
        }

    def _segments(self, stop: int, work: Callable[[range], Arrays]) -> Iterator[tuple[int, list[Arrays]]]:
        """Do the work up to this replicate, and yield how far it has come and each host's results."""
        is_divided = self.checkpoint is not None or self.hosts.count > 1
        while indices := range(self.progress.done, stop)[: self._segment if is_divided else None]:
            parts, seconds = self.hosts.share(indices, work)
            if len(indices) == self._segment:
                self._segment = int(self._segment * np.clip(SEGMENT_SECONDS / (seconds + 1e-6), 1, 8))
            yield indices.stop, parts
            self.hosts.together(lambda: self._save(SEGMENT_SECONDS / 2))

    def _save(self, after_seconds: float) -> None:
        is_due = self.progress.done > self._saved.done and time.monotonic() - self._saved_at >= after_seconds
        if is_due and self.checkpoint is not None and self.hosts.index == 0:
            self.checkpoint.save(self.progress)
            self._saved, self._saved_at = self.progress, time.monotonic()

    def _with_replicates(self, values: Arrays) -> Summaries:
        pairs = zip(self.observed.items(), values, strict=True)
        return {name: x._replace(replicates=np.moveaxis(own, -1, 0)) for (name, x), own in pairs}

    def _needed(self, comparisons: Mapping[str, Comparison], joint_tail: float, precision: float) -> int:
        """The replicates at which every tail has this error. Adding one on each side gives a tail of 0 an error."""
        needed = min(joint_tail * (1 - joint_tail) / precision**2, _most_kept(self.runner))
        for comparison in comparisons.values():
            defined = np.maximum(comparison.defined, 1)
            tails = (np.array([comparison.lower_tail, comparison.upper_tail]) * defined + 1) / (defined + 2)
            own = tails * (1 - tails) / precision**2 * (self.progress.done / defined)
            needed = max(
                needed, np.max(own, initial=0, where=(defined >= fewest_replicates(comparison.level)) & ~np.isnan(own))
            )
        return math.ceil(needed)


@np.errstate(invalid="ignore")
def _added(parts: list[Arrays]) -> Arrays:
    return [np.asarray(sum(arrays)) for arrays in zip(*filter(None, parts), strict=True)]
