"""A whole audit beside the time that Stable-Baselines3 needs for undisturbed episodes alone."""

import functools
import warnings

import jaxrobust as jxr
from benchmarks.timing import ROOT, beside, case, check_agreement, peak_megabytes, timed

ENV, EPISODES, THEIR_EPISODES = "CartPole-v1", 1000, 40
AGENTS = [ROOT.parent / "shared/agents/ppo-CartPole-v1/CartPole-v1.zip", ROOT / "envs/cartpole/ppo.zip"]


@case
def audit() -> None:
    """An audit of a PPO CartPole agent, compilation included, beside 1,000 episodes of `evaluate_policy`"""
    import gymnasium
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy

    path = next(path for path in AGENTS if path.exists())
    ours = timed(lambda: jxr.audit(ENV, jxr.load_policy(path, ENV), progress=False), repeats=0)
    work = f"{len(ours.value.summary)} faults, {ours.value.settings['steps_run']:,} steps of {path.name}"
    print(f"  {'jaxrobust':<34}{ours.first:9.4f} s   {work}, peak {peak_megabytes():,.0f} MB")
    env = gymnasium.make(ENV)
    # An older checkpoint's pickled spaces and schedules need not load, and evaluation uses none of them.
    unused = {"learning_rate": 0.0, "lr_schedule": None, "clip_range": 0.0}
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    with warnings.catch_warnings(action="ignore"):
        model = PPO.load(path, device="cpu", custom_objects=unused | spaces)
        theirs = timed(
            lambda: evaluate_policy(model, env, THEIR_EPISODES, return_episode_rewards=True), repeats=0
        )
    nominal = jxr.evaluate(ENV, jxr.load_policy(path, ENV), episodes=64).episodes["episode_return"]
    check_agreement("Stable-Baselines3", nominal, theirs.value[0])
    seconds = theirs.first * EPISODES / THEIR_EPISODES
    beside("evaluate_policy, one environment", seconds, ours.first, f"scaled from {THEIR_EPISODES} episodes")


@case
def audit_robots() -> None:
    """Default audits of the Zoo's TRPO agents, compilation included, beside bare steps of `mujoco.batch`"""
    import jax

    from benchmarks.robots import bare_rate

    for name in "Hopper", "HalfCheetah":
        env_id, path = f"{name}-v4", ROOT.parent / f"shared/checkpoints/trpo-{name}-v3"
        policy = jxr.load_policy(path, env_id)
        ours = timed(functools.partial(jxr.audit, env_id, policy, progress=False), repeats=0)
        work = f"{len(ours.value.summary)} faults, {ours.value.settings['steps_run']:,} steps"
        print(f"  {env_id:<34}{ours.first:9.4f} s   {work}")
        beside("3 million bare steps", 3e6 / bare_rate(env_id, jax.jit(jax.vmap(policy))), ours.first)
