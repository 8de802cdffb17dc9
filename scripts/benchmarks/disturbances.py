"""Every built-in disturbance, beside hand-written JAX for the cheapest one."""

import jax
import numpy as np

import jaxrobust as jxr
from benchmarks.sweeps import EPISODES, expert, network
from benchmarks.timing import case, timed

SHARES, STEPS = np.linspace(0.01, 0.5, 16, dtype=np.float32), np.arange(1, 17)
SIGNAL_FAULTS = {
    "Noise": {"std": SHARES},
    "UniformNoise": {"amplitude": SHARES},
    "CorrelatedNoise": {"std": SHARES},
    "Bias": {"offset": SHARES},
    "Gain": {"factor": SHARES},
    "Drift": {"rate": SHARES},
    "Quantization": {"resolution": SHARES},
    "Saturation": {"limit": SHARES},
    "Dropout": {"probability": SHARES},
    "Stuck": {"probability": SHARES},
    "Delay": {"steps": STEPS},
}
SWEEPS = {signal + name: x for signal in ("Observation", "Action") for name, x in SIGNAL_FAULTS.items()} | {
    "RandomObservation": {"probability": SHARES},
    "ObservationAttack": {"epsilon": SHARES},
    "RandomAction": {"probability": SHARES},
    "ActionRepeat": {"repeats": STEPS},
    "ActionImpulse": {"magnitude": SHARES, "time": 1},
    "ParameterChange": {"g": SHARES},
    "ParameterScale": {"g": SHARES},
    "ParameterDrift": {"g": SHARES},
    "ParameterCycle": {"g": SHARES, "period": 50},
    "ParameterWalk": {"g": SHARES},
    "StatePush": {"theta_dot": SHARES},
    "StateNoise": {"theta_dot": SHARES},
}


@case
def disturbances() -> None:
    """Pendulum, a linear policy, 16 × 2,048 episodes. The expert only adds a bias to the observation"""
    (env, params), policy = jxr.make("Pendulum-v1"), network(3, 1)
    biased, keys = (
        expert(env, params, policy.apply, lambda *_: 1),
        jax.random.split(jax.random.key(0), EPISODES),
    )
    theirs = timed(lambda: biased(policy.params, SHARES, keys)).warm
    print(f"  {'expert':<34}{theirs:9.4f} s")
    for name, fields in SWEEPS.items():
        sweep = jxr.sweep(getattr(jxr, name), **fields)
        timing = timed(lambda s=sweep: jxr.evaluate(env, policy, s, episodes=EPISODES, baseline=False), 3)
        note = f"{theirs / timing.warm:.1f}× the expert, first call {timing.first:.2f} s"
        print(f"  {name:<34}{timing.warm:9.4f} s   {note}")
