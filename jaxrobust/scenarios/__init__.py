"""Scenarios: nested values that may be distributions, and the local store of scenarios and runs."""

from jaxrobust.scenarios.leaves import Leaf
from jaxrobust.scenarios.logs import Metrics, Summary
from jaxrobust.scenarios.runs import Episode, Run, finish, init
from jaxrobust.scenarios.sampler import Sampler
from jaxrobust.scenarios.scenario import Scenario
from jaxrobust.scenarios.store import Store

__all__ = ["Episode", "Leaf", "Metrics", "Run", "Sampler", "Scenario", "Store", "Summary", "finish", "init"]
