"""Check a GPU's or TPU's results against this machine's CPU, then run the benchmark there.

python scripts/check_accelerator.py [words that choose benchmark cases]
"""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from benchmarks.sweeps import cartpole_agent, network
from benchmarks.timing import check_agreement

import jaxrobust as jxr

NOISE = jxr.sweep(jxr.ObservationNoise, std=[0.1, 0.3])
FAULTS = jxr.chain(jxr.ObservationDelay(2, jitter=1), jxr.ActionStuck(0.1), jxr.ParameterWalk(g=0.05))


def returns(result: jxr.Result) -> np.ndarray:
    return result.episodes["episode_return"].to_numpy().reshape(len(result.summary), -1)


def sme() -> object:
    return jxr.make("SME-v0", n_state_channels=8, n_action_channels=4, policy_complexity=2)[0]


def infotaxis_steps() -> np.ndarray:
    env, _ = jxr.make("Olfactory-v0")
    return jxr.all_starts(env, jxr.agents.infotaxis(env)).episodes["length"].to_numpy()


# With each, the share of episodes that must agree one by one. Rounding sends the others apart.
CHECKS: dict[str, tuple[Callable[[], np.ndarray], float]] = {
    "thermostat": (lambda: returns(jxr.evaluate("Thermostat-v0", lambda o: o[0] < 0.5, NOISE)), 0.99),
    "CartPole": (lambda: returns(jxr.evaluate("CartPole-v1", cartpole_agent(), NOISE)), 0.8),
    "Pendulum": (
        lambda: returns(jxr.evaluate("Pendulum-v1", network(3, 64, 64, 1), FAULTS, horizon=30)),
        0.99,
    ),
    "shared draws": (
        lambda: returns(jxr.evaluate("Pendulum-v1", network(3, 1), NOISE, episodes=8192, horizon=30)),
        0.99,
    ),
    "Breakout": (
        lambda: returns(jxr.evaluate("Breakout-MinAtar", network(400, 3, head=jnp.argmax), NOISE)),
        0.9,
    ),
    "SME probes": (lambda: jxr.probe(sme(), jxr.agents.optimal(sme()), NOISE, channel_max=2).scores, 1),
    "SME episodes": (lambda: returns(jxr.evaluate(sme(), jxr.agents.optimal(sme()), NOISE)), 0),
    "infotaxis": (infotaxis_steps, 0.9),
}


def main() -> int:
    print(f"Comparing {jax.devices()[0].device_kind} with the CPU")
    failed = False
    for name, (run, least) in CHECKS.items():
        here = run()
        with jax.default_device(jax.devices("cpu")[0]):
            on_cpu = run()
        check_agreement("the CPU", here, on_cpu)
        same = np.isclose(here, on_cpu, rtol=1e-3, atol=1e-3).mean()
        print(
            f"  {name:<14} the means agree, and {same:.1%} of episodes{'' if same >= least else ': TOO FEW'}"
        )
        failed |= same < least
    return int(failed)


if __name__ == "__main__":
    if sys.argv[1:] == ["--only-check"]:
        sys.exit(main())
    # In turn and apart, as a process keeps the accelerator's memory until it ends.
    checked = subprocess.run([sys.executable, __file__, "--only-check"])
    measured = subprocess.run([sys.executable, Path(__file__).with_name("benchmark.py"), *sys.argv[1:]])
    sys.exit(checked.returncode or measured.returncode)
