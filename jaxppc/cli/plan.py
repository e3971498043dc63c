"""An analysis plan: a TOML file that fixes a check before anyone sees its result. It is data, and is never run."""

import dataclasses
import difflib
import hashlib
import inspect
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jaxppc as ppc
from jaxppc.checks.result import CheckResult
from jaxppc.core.strata import columns_of
from jaxppc.io.table import Table

MAX_PLAN_BYTES = 2**20
_FAMILIES = ("Exponential", "Weibull", "Gompertz", "LogLogistic", "LogNormal", "GeneralizedGamma", "PiecewiseConstant")
_NUMBER, _NAME = (int, float), (str, list)
_FILE = {"file": str, "columns": list, "decimal": str, "check_ids": bool}
_COMPARISON = {"by": (str, list, dict), "level": _NUMBER, "joint": str}
_KEYS: dict[str, dict[str, Any]] = {
    "": {"title": str, "seed": int, "replicates": int},
    "data": _FILE | {"id": _NAME, "time": _NAME, "event": _NAME, "censored": _NAME, "where": dict},
    "hazard": {"family": str, "refit": bool}
    | dict.fromkeys(["parameters", "proportional", "accelerated", "effects"], dict),
    "simulation": _FILE | {"replicate": str},
    "predictions": _FILE,
    "events": _COMPARISON | {"target": str, "end": _NUMBER}
    | dict.fromkeys(["horizons", "edges", "times", "visits", "summaries"], list),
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
        self.files = {name: path.parent / self._needed(name, "file") for name in ("data", *models) if name != "hazard"}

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
        if self._needed("hazard", "family") not in _FAMILIES:
            raise ValueError(f"family in '{self.path}' must be one of {list(_FAMILIES)}, but is {section['family']!r}.")
        family, parameters = getattr(ppc, section["family"]), self._needed("hazard", "parameters")
        if set(parameters) != set(names := list(inspect.signature(family.__init__).parameters)[1:]):
            raise ValueError(
                f"{section['family']} in '{self.path}' takes the parameters {names}, not {list(parameters)}."
            )
        if target not in (("population",) if "effects" in section else (None, "conditional")):
            raise ValueError(
                f"target in '{self.path}' must be 'population' if [hazard] has effects, and else 'conditional'."
            )
        if not all(isinstance(name, str) for key, name in columns.items() if key != "where"):
            raise ValueError(
                f"Each column under [data] in '{self.path}' must be one name: there is no simulated table."
            )
        hazard = family(**parameters)
        for key, effect in (("accelerated", ppc.Accelerated), ("proportional", ppc.Proportional)):
            hazard = effect(hazard, section[key]) if key in section else hazard
        table = self._table("data")
        data = ppc.first_events(table, **columns)
        read = [*section.get("accelerated", ()), *section.get("proportional", ()), *columns_of(options.get("by"))]
        for name in (name for name in read if name not in section.get("effects", ())):
            if (found := table.column(name)) not in data:
                raise ValueError(f"Column {name!r} of {table.source} is the outcome, or varies within a subject.")
            data[name] = data[found]
        options |= {"effects": ppc.RandomEffects(section["effects"])} if "effects" in section else {}
        options |= {"censoring": ppc.ObservedCensoring(end=options.pop("end"))} if "end" in options else {}
        result = ppc.check_events(hazard, data, refit=section.get("refit"), **options)
        result = dataclasses.replace(result, time_name=columns.get("time", "time"))
        return result.with_details({"Observed": f"{table.source}: {data.attrs['rows']}"})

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
