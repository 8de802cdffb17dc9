"""Drawing scenarios, and evaluating under them. The baseline needs `pip install humalab`."""

import jax
import numpy as np

import jaxrobust as jxr
from benchmarks.sweeps import EPISODES, network
from benchmarks.timing import beside, case, check_agreement, ours, timed

FIVE_KEYS = {
    "gravity": "${uniform: -9.8, -8.8}",
    "friction": "${log_uniform: 0.1, 1.0}",
    "mass": "${truncated_gaussian: 1.0, 0.2, 0.5, 1.5}",
    "wind": "${gaussian: 0.0, 1.0}",
    "surface": "${categorical: [wood, ice, carpet], [0.5, 0.2, 0.3]}",
}
DRAWS, THEIR_DRAWS = 2**20, 200

FOUR_FAULTS = """
g: ${uniform: 9, 11}
m: ${log_uniform: 0.8, 1.25}
disturbances:
  ObservationCorrelatedNoise: {std: "${uniform: 0, 0.2}"}
  ObservationDelay: {steps: "${discrete: 0, 4}"}
  ActionGain: {factor: "${uniform: 0.8, 1.2}"}
  ActionStuck: {probability: "${uniform: 0, 0.2}", duration: 2}
"""


@case
def scenario_sampling() -> None:
    """A million draws of a five-key scenario"""
    scenario, key = jxr.Scenario(FIVE_KEYS), jax.random.key(0)
    timing = ours(lambda: scenario.sample(key, DRAWS))
    ours(lambda: scenario.sample(key, DRAWS, "sobol"), name="jaxrobust, Sobol")
    ours(lambda: scenario.sample(key, DRAWS, "latin"), name="jaxrobust, Latin hypercube")
    from humalab.scenarios import Scenario

    original = Scenario()
    original.init(scenario=FIVE_KEYS, seed=0)
    theirs = timed(lambda: [original.resolve()[0] for _ in range(THEIR_DRAWS)], repeats=3)
    for name in ("gravity", "friction", "mass", "wind"):
        check_agreement("humalab", timing.value[name], [drawn[name] for drawn in theirs.value])
    beside("humalab", theirs.warm * DRAWS / THEIR_DRAWS, timing.warm, f"scaled from {THEIR_DRAWS} draws")


@case
def scenario_chain() -> None:
    """Pendulum, 64×64 policy: four faults with drawn strengths and two drawn parameters"""
    policy, scenario = network(3, 64, 64, 1), jxr.Scenario(FOUR_FAULTS)
    timing = ours(
        lambda: jxr.evaluate("Pendulum-v1", policy, scenario=scenario, episodes=16 * EPISODES).summary
    )
    noise = jxr.sweep(jxr.ObservationNoise, std=np.linspace(0, 0.5, 16))
    plain = timed(
        lambda: jxr.evaluate("Pendulum-v1", policy, noise, episodes=EPISODES, baseline=False).summary
    )
    beside("plain observation noise", plain.warm, timing.warm)
