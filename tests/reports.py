"""Results for the tests of reports and figures. All but one are made from tables, and run no episode."""

import functools

import numpy as np
import pandas as pd

import jaxrobust as jxr
from jaxrobust.results import Audit, Result

SETTINGS = {"env": "Room-v0", "policy": None, "actions": "deterministic", "seed": 0}


@functools.cache
def thermostat_audit():
    policy, faults = jxr.agents.bang_bang("Thermostat-v0"), ["ObservationNoise", "ObservationBias"]
    return jxr.audit("Thermostat-v0", policy, include=faults, episodes=8, horizon=10, progress=False)


def evaluation(returns, swept=None, **settings):
    """From each row's returns by (policy, condition). A drawn `tau` rises with the episode."""
    episodes = pd.concat(
        pd.DataFrame({"policy": policy, "condition": condition, "episode": range(len(values))}).assign(
            tau=np.linspace(3, 12, len(values)), episode_return=np.array(values, float)
        )
        for (policy, condition), values in returns.items()
    ).reset_index(drop=True)
    groups = episodes.groupby(["policy", "condition"], sort=False)["episode_return"]
    summary = groups.agg(mean_return="mean", worst5_return="min", invalid=lambda x: x.isna().sum())
    summary = summary.assign(mean_return_low=groups.mean() - 1, mean_return_high=groups.mean() + 1)
    summary = summary.reset_index().assign(**swept or {})
    described = {
        "keys": ["policy", "condition"],
        "conditions": list(summary["condition"].unique()),
        "swept": {"kind": "ObservationNoise" * bool(swept), "columns": list(swept or ())},
        "drawn": ["tau"],
        "intervals": "95% intervals.",
    }
    if summary["policy"].nunique() == 1:
        summary = summary.drop(columns="policy")
    return Result(SETTINGS | described | settings, {"summary": summary, "episodes": episodes})


def fault(disturbance, point, **columns):
    """A row of an audit's summary."""
    row = {"rank": 1, "disturbance": disturbance, "status": "crossing", "breaking_point": point}
    row |= {
        "breaking_point_low": point / 2,
        "breaking_point_high": 2 * point,
        "size": point,
        "tried_up_to": 9,
    }
    row |= {"unit": "above nominal", "whole": False, "note": "", "channel": pd.NA, "channel_name": ""}
    return pd.Series(row | {"own_value": np.nan, "own_unit": "", "in_own_units": ""} | columns)


def audit_of(*faults, strengths=5):
    """Its curves are stored with the weakest fault last."""
    summary = pd.DataFrame(faults).astype({"rank": "Int64"})
    curve = pd.DataFrame({"strength": np.linspace(0, 1, strengths), "invalid": 0, "verdict": 0})
    curve = curve.assign(mean=-curve["strength"], mean_low=-1.0, mean_high=0.0)
    tables = {
        "summary": summary,
        "curves": pd.concat([curve.assign(disturbance=x) for x in summary["disturbance"][::-1]]),
        "scales": pd.DataFrame({"signal": ["state.v", "state.v", "action"], "scale": [1.0, 4.0, 9.0]}),
    }
    tables["curves"] = tables["curves"].reset_index(drop=True)
    judged = {"measure": "return", "worse": "lower", "threshold": -0.5}
    return Audit(SETTINGS | judged | {"intervals": "Broken means less. Weakest first, by size."}, tables)
