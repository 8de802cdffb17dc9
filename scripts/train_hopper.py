"""Train the Hopper agent in envs/hopper/ppo, and score it in Gymnasium's own Hopper.

Needs the `rejax` and `mujoco` extras. Run from the repository's root: python scripts/train_hopper.py
"""

import jaxrobust as jxr

env, _ = jxr.make("Hopper-v5")
[policy], curves = jxr.train(
    "ppo",
    env,
    total_timesteps=288 * 64 * 1200,
    eval_freq=288 * 64 * 100,
    num_envs=288,
    num_steps=64,
    num_minibatches=16,
    num_epochs=3,
    gamma=0.995,
    learning_rate=3e-4,
    ent_coef=0.0,
    normalize_observations=True,
    normalize_rewards=True,
    agent_kwargs={"hidden_layer_sizes": (64, 64), "activation": "tanh"},
)
print(curves)
jxr.save_policy(policy, "envs/hopper/ppo", env, overwrite=True)
for each in env, "gymnasium:Hopper-v5":
    print(jxr.evaluate(each, policy, episodes=64))
