"""An analysis plan: a TOML file that fixes a check before anyone sees its result. It is data, and is never run."""

import difflib
import hashlib
import inspect
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jaxppc as ppc
from jaxppc.checks.result import CheckResult
from jaxppc.core.outcome import VISITS
from jaxppc.core.strata import columns_of
from jaxppc.core.trial import Trial
from jaxppc.io.coding import Coding
from jaxppc.io.events import ObservedEvents
from jaxppc.io.rows import canonical
from jaxppc.io.table import Table

MAX_PLAN_BYTES = 2**20
_FAMILIES = ("Exponential", "Weibull", "Gompertz", "LogLogistic", "LogNormal", "GeneralizedGamma", "PiecewiseConstant")
_NUMBER, _NAME = (int, float), (str, list)
_FILE = {"file": str, "columns": list, "decimal": str, "check_ids": bool}
_HAZARD = {"family": str} | dict.fromkeys(["parameters", "proportional", "accelerated"], dict)
_COMPARISON = {"by": (str, list, dict), "level": _NUMBER, "joint": str}
_KEYS: dict[str, dict[str, Any]] = {
    "": {"title": str, "seed": int, "replicates": int},
    "data": _FILE | {"id": _NAME, "time": _NAME, "event": _NAME, "censored": _NAME, "where": dict}
    | {"causes": list, "repeated": bool, "start": str, "end": str, "interval": list, "entry": str},
    "hazard": _HAZARD | {"refit": bool, "effects": dict, "causes": dict, "clock": str, "most": int},
    "visits": _FILE | {"time": str},
    "simulation": _FILE | {"replicate": str},
    "predictions": _FILE,
    "events": _COMPARISON | {"target": str, "end": _NUMBER}
    | dict.fromkeys(["horizons", "edges", "times", "visits", "summaries", "ipcw"], list),
    "vpc": _COMPARISON
    | {"x": _NAME, "y": _NAME, "bins": (int, str, list, dict), "quantiles": list, "lower_bound": _NUMBER}
    | dict.fromkeys(["binning", "pred", "kind", "method"], str)
    | {"lloq": (*_NUMBER, str), "uloq": (*_NUMBER, str), "censored": (str, bool), "log": bool, "variability": bool},
}  # fmt: skip
_KINDS = {str: "text", int: "an integer", float: "a number", bool: "true or false", list: "a list", dict: "a table"}
_MODELS = ("hazard", "simulation", "predictions")


class Plan:
    """A plan whose keys are all known. `files` are those that it reads."""

    def __init__(self, path: Path):
        with path.open("rb") as file:
            content = file.read(MAX_PLAN_BYTES + 1)
        if len(content) > MAX_PLAN_BYTES:
            raise ValueError(f"'{path}' is over {MAX_PLAN_BYTES >> 20} MB, so it is no plan. Is it the data?")
        try:
            plan = tomllib.loads(content.decode("utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise ValueError(f"'{path}' is not valid TOML in UTF-8: {error}") from None
        self.path, self.digest, self.sections = path, hashlib.sha256(content).hexdigest(), plan
        self._require_keys(plan, _KEYS[""] | {name: dict for name in _KEYS if name}, "the top level")
        for name in (name for name in _KEYS if name and name in plan):
            self._require_keys(plan[name], _KEYS[name], f"[{name}]")
        models = [name for name in _MODELS if name in plan]
        if "data" not in plan or len(models) != 1 or ("events" in plan) == ("vpc" in plan):
            raise ValueError(
                f"'{path}' needs [data]; one of [hazard], [simulation] and [predictions]; and [events] or [vpc]."
            )
        if "vpc" in plan and models != ["simulation"]:
            raise ValueError(f"[vpc] in '{path}' needs [simulation].")
        if "visits" in plan and not ("hazard" in plan and "interval" in plan["data"]):
            raise ValueError(f"[visits] in '{path}' needs [hazard], and interval under [data].")
        self.files = {
            name: path.parent / self._needed(name, "file")
            for name in ("data", *models, "visits")
            if name in plan and name != "hazard"
        }

    def run(self) -> CheckResult:
        plan = self.sections
        options = dict(plan["events" if "events" in plan else "vpc"])
        options |= {"by": self._strata(options["by"])} if "by" in options else {}
        columns = {key: value for key, value in plan["data"].items() if key not in _FILE}
        draws = {name: plan[key] for key, name in (("seed", "key"), ("replicates", "replicates")) if key in plan}
        if "hazard" in plan:
            result = self._check_hazard(columns, options | draws)
        else:
            check: Any = ppc.vpc if "vpc" in plan else ppc.vpc_events if "simulation" in plan else ppc.check_predictions
            options |= (
                columns | draws | {key: value for key, value in plan.get("simulation", {}).items() if key not in _FILE}
            )
            for key in sorted(options.keys() - inspect.signature(check).parameters.keys()):
                name = "seed" if key == "key" else key
                raise ValueError(f"{name} in '{self.path}' has no effect on this kind of check. Remove it.")
            result = check(*map(self._table, self.files), **options)
        titled = {"Title": plan.get("title", ""), "Plan": f"{self.path.name}, SHA-256 {self.digest}"}
        return result.with_details(titled | file_hashes(self.files))

    def _check_hazard(self, columns: dict[str, Any], options: dict[str, Any]) -> CheckResult:
        section, target = self.sections["hazard"], options.pop("target", None)
        if target not in (("population",) if "effects" in section else (None, "conditional")):
            raise ValueError(
                f"target in '{self.path}' must be 'population' if [hazard] has effects, and else 'conditional'."
            )
        if not all(isinstance(columns.get(key, ""), str) for key in ("id", "time", "event", "censored")):
            raise ValueError(
                f"Each column under [data] in '{self.path}' must be one name: there is no simulated table."
            )
        if "causes" in columns or ("causes" in section and section.keys() & _HAZARD.keys()):
            raise ValueError(
                f"In '{self.path}', each cause needs a table [hazard.causes.NAME], and nothing else states them."
            )
        parts = section.get("causes", {None: {key: section[key] for key in _HAZARD if key in section}})
        parts = {x and canonical(x): part for x, part in parts.items()}
        hazards = {
            x: self._hazard(part, "[hazard]" if x is None else f"[hazard.causes.{x}]") for x, part in parts.items()
        }
        table = self._table("data")
        stated = {key: x for key, x in columns.items() if key not in ("where", "entry")}
        observed = ObservedEvents(
            table, Coding.of(table, causes=None if None in parts else parts, **stated), columns.get("where")
        )
        read = [
            name for part in parts.values() for key in ("accelerated", "proportional") for name in part.get(key, ())
        ]
        read += [*columns_of(options.get("by")), *options.get("ipcw", ()), *filter(None, [columns.get("entry")])]
        for name in (name for name in read if name not in section.get("effects", ())):
            if table.column(name) not in observed.covariates():
                raise ValueError(f"Column {name!r} of {table.source} is the outcome, or varies within a subject.")
        data = observed.trial({name: observed.rows[name] for name in read if name not in section.get("effects", ())})
        if "interval" in columns:
            data = self._with_schedule(data, options.pop("visits", None))
        options |= {"effects": ppc.RandomEffects(section["effects"])} if "effects" in section else {}
        if "end" in options:
            options["censoring"] = ppc.ObservedCensoring(end=options.pop("end"))
        options |= {key: section[key] for key in ("refit", "clock", "most") if key in section}
        result = ppc.check_events(hazards.get(None, hazards), data, entry=columns.get("entry"), **options)
        details = {"Observed": f"{table.source}: {observed.row_counts}"}
        return result.with_time_name(columns.get("time", "time")).with_details(details)

    def _hazard(self, section: Any, place: str) -> Any:
        if not isinstance(section, dict) or not {"family", "parameters"} <= section.keys():
            raise ValueError(f"{place} in '{self.path}' needs family and parameters.")
        self._require_keys(section, _HAZARD, place)
        if section["family"] not in _FAMILIES:
            raise ValueError(f"family in '{self.path}' must be one of {list(_FAMILIES)}, but is {section['family']!r}.")
        family, parameters = getattr(ppc, section["family"]), section["parameters"]
        if set(parameters) != set(names := list(inspect.signature(family.__init__).parameters)[1:]):
            raise ValueError(
                f"{section['family']} in '{self.path}' takes the parameters {names}, not {list(parameters)}."
            )
        hazard = family(**parameters)
        for key, effect in (("accelerated", ppc.Accelerated), ("proportional", ppc.Proportional)):
            hazard = effect(hazard, section[key]) if key in section else hazard
        return hazard

    def _with_schedule(self, data: Trial, visits: Any) -> Trial:
        if (visits is None) == ("visits" not in self.sections):
            raise ValueError(f"Intervals in '{self.path}' need either visits under [events], or a file under [visits].")
        id = data.design.id or "id"
        if visits is None:
            rows = self._table("visits").read()
            visits = {id: rows.present(id), "time": rows.finite(self.sections["visits"].get("time", "time"))}
        return ppc.interval_events(
            data.with_columns(dict(zip(("left", "right"), data[VISITS].T, strict=True))), visits, id=id
        )

    def _table(self, name: str) -> Table:
        section = self.sections[name]
        return ppc.open_table(
            self.files[name],
            names=section.get("columns"),
            decimal=section.get("decimal"),
            check_ids=section.get("check_ids", True),
        )

    def _strata(self, by: Any) -> Any:
        if isinstance(by, list):
            return list(map(self._strata, by))
        if not isinstance(by, dict):
            return by
        self._require_keys(by, {"column": str, "quantiles": int, "cuts": list, "placebo": (*_NUMBER, bool)}, "by")
        if "column" not in by or ("quantiles" in by) == ("cuts" in by) or by.get("placebo") is True:
            raise ValueError(
                f"A table under by in '{self.path}' needs column, and quantiles or cuts. placebo is a number or false."
            )
        placebo = None if by.get("placebo") is False else by.get("placebo", 0.0)
        if "cuts" in by:
            return ppc.ExposureCuts(by["column"], by["cuts"], placebo)
        return ppc.ExposureQuantiles(by["column"], by["quantiles"], placebo)

    def _needed(self, section: str, key: str) -> Any:
        if key not in self.sections[section]:
            raise ValueError(f"[{section}] in '{self.path}' needs {key}.")
        return self.sections[section][key]

    def _require_keys(self, table: Mapping[str, Any], kinds: Mapping[str, Any], place: str) -> None:
        for key, value in table.items():
            if key not in kinds:
                hint = "".join(f" Did you mean {x!r}?" for x in difflib.get_close_matches(key, kinds, 1))
                raise ValueError(
                    f"Unknown key {key!r} under {place} in '{self.path}'. It takes {', '.join(kinds)}.{hint}"
                )
            allowed = kinds[key] if isinstance(kinds[key], tuple) else (kinds[key],)
            if type(value) not in allowed:
                wanted = " or ".join(_KINDS[kind] for kind in allowed)
                raise ValueError(f"{key} under {place} in '{self.path}' must be {wanted}, but is {value!r}.")


def file_hashes(files: Mapping[str, Path]) -> dict[str, str]:
    """A heading and the SHA-256 of each file, for the report."""
    hashes = {}
    for role, path in files.items():
        with path.open("rb") as file:
            hashes[f"{role.capitalize()} file"] = (
                f"{path.name}, SHA-256 {hashlib.file_digest(file, 'sha256').hexdigest()}"
            )
    return hashes
