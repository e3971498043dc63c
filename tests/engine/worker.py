"""A check in a process of its own: `worker.py OUTPUT [CHECKPOINT [ADDRESS INDEX]]`."""

import os
import signal
import sys

import jax
import numpy as np

import jaxppc as ppc
from jaxppc.checks import running
from jaxppc.engine.program import Program

KEPT, REPLICATES = 3000, 40_000
FIELDS = ("mean", "sd", "lower", "upper", "joint_lower", "joint_tail", "lower_tail", "upper_tail", "defined")


def check(rate=0.1, key=7, replicates=REPLICATES, **options):
    trial = {"time": np.linspace(0.2, 20, 200), "event": np.ones(200), "arm": np.arange(200) % 2}
    summaries = {"counts": ppc.IntervalCounts([0, 2, 5]), "km": ppc.by(ppc.KaplanMeier([3, 14]), "arm")}
    return ppc.check(ppc.Events(ppc.Exponential(rate)), trial, summaries, replicates, key, **options)


def numbers(result):
    return {f"{name} {field}": getattr(result[name], field) for name in result for field in FIELDS}


def main(output, checkpoint="", address=None, index=0):
    if address:
        jax.distributed.initialize(
            address, 2, int(index), heartbeat_timeout_seconds=10, coordinator_bind_address=address
        )
    running.KEPT_REPLICATES, running.SEGMENT_SECONDS = KEPT, 0
    devices, start = set(), Program.start

    def watched(program, device, chunking):
        run = start(program, device, chunking)

        def run_or_die(first, last):
            if first > int(os.environ.get("KILLED_AT", REPLICATES)):
                os.kill(os.getpid(), signal.SIGKILL)
            devices.add(device)
            return run(first, last)

        return run_or_die

    Program.start = watched
    np.savez(output, **numbers(check(checkpoint=checkpoint or None)), devices=len(devices))


if __name__ == "__main__":
    main(*sys.argv[1:])
