"""MuJoCo Playground's tasks, which step through MJX, beside MuJoCo's own physics for the same model."""

import jax.numpy as jnp

import jaxrobust as jxr
from benchmarks.sweeps import network
from benchmarks.timing import beside, case, ours, timed

EPISODES, STEPS = 128, 100


@case
def playground() -> None:
    """128 episodes of 100 steps with a 64×64 policy. MuJoCo only steps the physics, on one core"""
    import mujoco
    from mujoco_playground import registry

    for name in "CartpoleBalance", "WalkerWalk":
        task = registry.load(name, config_overrides={"impl": "jax"})
        policy = network(task.observation_size, 64, 64, task.action_size, head=jnp.tanh)
        timing = ours(
            lambda task=task, policy=policy: jxr.evaluate(
                task, policy, episodes=EPISODES, horizon=STEPS, progress=False
            ),
            1,
            name,
        )
        print(f"    {EPISODES * STEPS / timing.warm:,.0f} steps a second")

        def plain(model: mujoco.MjModel = task.mj_model, steps: int = STEPS * task.n_substeps) -> None:
            for _ in range(EPISODES):
                mujoco.mj_step(model, mujoco.MjData(model), steps)

        beside("  MuJoCo", timed(plain, 1).warm, timing.warm)
