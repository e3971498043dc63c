"""A model that misses a lag gets the number of events about right, and their timing wrong. The trial is simulated."""

import numpy as np
import pandas as pd

import jaxppc as ppc

# Ten days of treatment, with a record of each day's exposure, then follow-up to day 28.
rng = np.random.default_rng(0)
subjects = pd.DataFrame({"id": range(400), "dose": np.repeat([0, 1], 200)})
records = subjects.merge(pd.DataFrame({"day": range(11)}), how="cross")
records["conc"] = (records["day"] < 10) * records["dose"] * rng.lognormal(0, 0.3, len(records))
design = ppc.with_history(subjects, records, "conc", time="day", extend="zero")


def hazard(lag):
    return ppc.TimeVarying(ppc.Exponential(0.008), {"conc": 3}, link=ppc.Emax(ec50=0.5), lag=lag)


outcome = {"time": lambda trial: trial["time"], "event": lambda trial: trial["event"]}
drawn = ppc.simulate(ppc.chain(ppc.Events(hazard(lag=5)), ppc.FollowUp(28)), design, outcome, replicates=1, key=1)
trial = design.with_columns({name: values[0] for name, values in drawn.items()})

without_lag = ppc.check_events(hazard(lag=0), trial, horizons=[5, 10, 15, 28], by="dose")
with_lag = ppc.check_events(hazard(lag=5), trial, horizons=[5, 10, 15, 28], by="dose")
print(without_lag)
print(f"\nWith the lag, the joint tail is {with_lag.joint_tail:.2f}.")
ppc.plot(without_lag, "hazard").savefig("missed_lag.png", dpi=130)
