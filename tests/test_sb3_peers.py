"""The loader against Stable-Baselines3 and sb3-contrib themselves."""

import functools

import gymnasium as gym
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from gymnax.environments import spaces as gymnax_spaces
from scipy.stats import ks_2samp

import jaxrobust as jxr
from jaxrobust import load_policy
from jaxrobust.core.errors import InputError
from jaxrobust.policies.formats.sb3.network import ACTIVATIONS

sb3 = pytest.importorskip("stable_baselines3")
contrib = pytest.importorskip("sb3_contrib")
torch = pytest.importorskip("torch")
vec_env = pytest.importorskip("stable_baselines3.common.vec_env")

torch.set_num_threads(1)  # Its threads spin for minutes when other tests hold the cores.

OFF_POLICY = ("DQN", "QRDQN", "SAC", "TQC", "TD3", "DDPG")
STATE = Box(-3, 3, (3,))
TORQUES = Box(np.float32([-2, 0.1]), np.float32([2, 0.7]))
# Pairs keep their order, which is not the alphabetical one that JAX gives a dict.
MIXED = Dict(
    [("z", Box(-3, 3, (2, 2))), ("mode", Discrete(3)), ("a", Box(-1, 3, (2,))), ("on", MultiBinary(2))]
)


class RandomEnv(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), self.np_random.normal(scale=10), False, False, {}


class GymnaxSpaces:
    default_params = reset = step = None

    def __init__(self, observations, actions):
        self.observation_space, self.action_space = lambda _: observations, lambda _: actions


def make(algorithm, observations=STATE, actions=None, *, normalize=None, policy=None, sde=False, **options):
    """An agent with random weights, large enough that every layer and bound shows in its actions."""
    if actions is None:
        actions = Discrete(4) if "DQN" in algorithm else TORQUES
    env = vec_env.DummyVecEnv([lambda: RandomEnv(observations, actions)])
    if normalize is not None:
        env = vec_env.VecNormalize(env, **normalize)
    settings = {"buffer_size": 50} if algorithm in OFF_POLICY else {}
    settings |= {"use_sde": True} if sde else {}
    policy = policy or ("MultiInputPolicy" if isinstance(observations, Dict) else "MlpPolicy")
    kind = getattr(sb3, algorithm, None) or getattr(contrib, algorithm)
    model = kind(policy, env, policy_kwargs={"net_arch": [8, 6]} | options, seed=0, device="cpu", **settings)
    with torch.no_grad():
        for parameter in model.policy.parameters():
            parameter.normal_(std=0.6)
    return model


def saved(model, folder, name="agent"):
    model.save(folder / f"{name}.zip")
    return folder / f"{name}.zip"


def draw(space, count):
    space.seed(0)
    return jax.tree.map(lambda *xs: np.stack(xs), *[dict_or_array(space.sample()) for _ in range(count)])


def dict_or_array(sample):
    return dict(sample) if isinstance(sample, dict) else sample


def assert_same_actions(policy, model, widen=1):
    observations = draw(model.observation_space, 200)
    observations = jax.tree.map(lambda x: x * widen if x.dtype.kind == "f" else x, observations)
    normalizer = model.get_vec_normalize_env()
    seen = normalizer.normalize_obs(observations) if normalizer else observations
    expected = model.predict(seen, deterministic=True)[0]
    actions = jax.jit(jax.vmap(lambda x: policy.apply(policy.params, x, None)))(observations)
    assert len(np.unique(expected, axis=0)) > 1
    assert actions.shape == expected.shape
    np.testing.assert_allclose(actions, expected, atol=3e-5)


@pytest.mark.parametrize("net_arch", [[], [7, 6, 5]], ids=["linear", "deep"])
@pytest.mark.parametrize("algorithm", ["PPO", "A2C", "TRPO", *OFF_POLICY])
def test_algorithms(algorithm, net_arch, tmp_path):
    model = make(algorithm, net_arch=net_arch)
    assert_same_actions(load_policy(saved(model, tmp_path)), model)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations(activation, tmp_path):
    model = make("PPO", actions=Box(-99, 99, (2,)), activation_fn=getattr(torch.nn, activation))
    assert_same_actions(load_policy(saved(model, tmp_path)), model, widen=2)


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("PPO", {"net_arch": {"pi": [5], "vf": [9, 9]}, "share_features_extractor": False}),
        ("PPO", {"sde": True}),
        ("PPO", {"sde": True, "squash_output": True}),
        ("SAC", {"net_arch": {"pi": [5], "qf": [9, 9]}, "activation_fn": torch.nn.ELU}),
        ("SAC", {"sde": True}),
        ("SAC", {"sde": True, "clip_mean": 0.0}),
        ("TQC", {"sde": True, "clip_mean": 0.5}),
        ("QRDQN", {"n_quantiles": 3}),
        ("PPO", {"observations": Discrete(9), "actions": Discrete(5), "net_arch": []}),
        ("A2C", {"observations": MultiDiscrete([3, 4]), "actions": MultiDiscrete([2, 5, 3])}),
        ("PPO", {"observations": MultiBinary(5), "actions": MultiBinary(6)}),
        ("PPO", {"observations": Box(-1, 1, (2, 3, 2), np.float64), "actions": Box(-1, 1, (2, 2))}),
        ("PPO", {"observations": MIXED}),
        ("TD3", {"observations": MIXED}),
        ("DQN", {"observations": MIXED, "net_arch": []}),
        ("DQN", {"observations": Box(0, 255, (1, 4, 4), np.uint8)}),
        ("MaskablePPO", {"actions": MultiBinary(3)}),
    ],
)
def test_architectures_and_spaces(algorithm, options, tmp_path):
    model = make(algorithm, **options)
    assert_same_actions(load_policy(saved(model, tmp_path)), model)


@pytest.mark.parametrize(
    ("policy", "actions", "options"),
    [
        ("MlpPolicy", TORQUES, {"net_arch": [5]}),
        ("MlpPolicy", Discrete(3), {"with_bias": False}),
        ("LinearPolicy", TORQUES, {}),
        ("LinearPolicy", TORQUES, {"squash_output": True, "with_bias": True}),
    ],
)
def test_random_search(policy, actions, options, tmp_path):
    model = contrib.ARS(policy, RandomEnv(STATE, actions), zero_policy=False, policy_kwargs=options, seed=0)
    assert_same_actions(load_policy(saved(model, tmp_path)), model)


PICTURE = Box(0, 255, (36, 40, 3), np.uint8)


@pytest.mark.parametrize(
    ("algorithm", "observations", "options"),
    [
        ("PPO", PICTURE, {}),
        ("A2C", Dict({"camera": PICTURE, "arm": STATE}), {"share_features_extractor": False}),
        (
            "SAC",
            PICTURE,
            {"normalize_images": False, "features_extractor_kwargs": {"normalized_image": True}},
        ),
        ("QRDQN", PICTURE, {}),
    ],
)
def test_the_stock_cnn_takes_images_with_their_colours_last(algorithm, observations, options, tmp_path):
    model = make(
        algorithm, observations, policy=None if isinstance(observations, Dict) else "CnnPolicy", **options
    )
    with torch.no_grad():
        for parameter in model.policy.parameters():
            parameter.normal_(
                std=(0.5 if options.get("normalize_images") is False else 2)
                * parameter[0].numel() ** -0.5
                / (1 + 9 * (parameter.ndim == 1))
            )
    pictures, policy = draw(observations, 50), load_policy(saved(model, tmp_path))
    expected = model.predict(pictures, deterministic=True)[0]
    assert len(np.unique(expected, axis=0)) > 1
    np.testing.assert_allclose(jax.vmap(policy)(pictures), expected, atol=1e-4)


def test_bounds_are_exact_where_their_text_is_rounded_and_elided(tmp_path):
    high = np.random.default_rng(0).uniform(1, 2, 1200).astype(np.float32)
    policy = load_policy(saved(make("TD3", actions=Box(-high / 3, high)), tmp_path))
    np.testing.assert_array_equal(policy.params["high"], high)
    np.testing.assert_array_equal(policy.params["low"], -high / 3)


@pytest.mark.parametrize("sign", [1, -1])
def test_saturated_sac_actor_gives_the_torque_limit(sign, tmp_path):
    model = make("SAC", actions=Box(-2, 2, (1,)))
    model.actor.mu.bias.data.fill_(sign * 100)
    assert load_policy(saved(model, tmp_path), "Pendulum-v1")(np.zeros(3)) == sign * 2


def sample(policy, observation, count):
    keys = jax.random.split(jax.random.key(0), count)
    return np.asarray(jax.jit(jax.vmap(lambda key: policy(observation, key)))(keys))


def test_bandit_is_greedy_unless_sampling_is_asked_for(tmp_path):
    model = make("PPO", actions=Discrete(2))
    model.policy.action_net.weight.data.zero_()
    model.policy.action_net.bias.data = torch.tensor([0.4, 0.6]).log()
    greedy, sampled = (load_policy(saved(model, tmp_path), deterministic=flag) for flag in (True, False))
    assert sample(greedy, np.zeros(3), 20_000).mean() == 1
    assert sample(sampled, np.zeros(3), 20_000).mean() == pytest.approx(0.6, abs=0.015)
    np.testing.assert_allclose(np.exp(greedy.logits(greedy.params, np.zeros(3))), [0.4, 0.6], rtol=1e-6)


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("PPO", {"actions": Box(-4, 4, (2,))}),
        ("A2C", {"actions": MultiDiscrete([3, 4])}),
        ("TRPO", {"actions": MultiBinary(3)}),
        ("PPO", {"sde": True, "actions": Box(-99, 99, (2,)), "use_expln": True}),
        ("PPO", {"sde": True, "squash_output": True, "full_std": False}),
        ("SAC", {}),
        ("TQC", {"sde": True}),
        ("TD3", {}),
        ("DQN", {}),
        ("QRDQN", {}),
    ],
)
def test_sampled_actions_have_the_same_distribution(algorithm, options, tmp_path):
    model = make(algorithm, **options)
    model.exploration_rate = 0.3
    observation = np.float32([0.3, -0.2, 0.1])
    # DQN tosses one coin for a whole batch, and gSDE needs a noise matrix for each row.
    calls, rows = (3000, 1) if "DQN" in algorithm else (1, 20_000)
    if options.get("sde"):
        model.policy.reset_noise(rows)
    expected = np.concatenate([model.predict(np.tile(observation, (rows, 1)))[0] for _ in range(calls)])
    actions = sample(load_policy(saved(model, tmp_path), deterministic=False), observation, 20_000)
    ours, theirs = (x.reshape(len(x), -1).astype(float).round(4) for x in (actions, expected))
    # The sum of the entries shows whether they are drawn independently.
    for a, b in zip([*ours.T, ours.sum(axis=1)], [*theirs.T, theirs.sum(axis=1)], strict=True):
        assert ks_2samp(a, b, method="asymp").pvalue > 1e-4


@pytest.mark.slow
def test_gsde_keeps_one_exploration_matrix_for_an_episode_as_predict_does(tmp_path):
    model = make("PPO", actions=Box(-2, 2, (1,)), sde=True, net_arch=[])
    model.policy.action_net.weight.data.zero_()
    model.policy.action_net.bias.data.zero_()
    model.policy.log_std.data.fill_(-4)
    model.policy.reset_noise()
    assert model.predict(np.ones(3))[0] == model.predict(np.ones(3))[0] != 0
    policy = load_policy(saved(model, tmp_path), "Pendulum-v1")
    copy = load_policy(jxr.save_policy(policy, tmp_path / "copy", "Pendulum-v1"))
    agents = {"zip": policy.sampled(), "copy": copy.sampled()}
    result = jxr.evaluate("Pendulum-v1", agents, episodes=200, horizon=20, record=200)
    matrices = []
    for _, steps in result.trajectories.groupby(["policy", "episode"], observed=True):
        # With no hidden layer, the action is the observation times the episode's matrix.
        matrix, residual, *_ = np.linalg.lstsq(steps.filter(regex="^seen"), steps["action_0"].astype(float))
        assert residual.sum() < 1e-10
        matrices.append(matrix)
    np.testing.assert_allclose(np.std(matrices, axis=0), np.exp(-4), rtol=0.2)
    assert result.settings["actions"] == "sampled"
    assert jxr.evaluate("Pendulum-v1", policy, episodes=2).settings["actions"] == "deterministic"


@pytest.mark.parametrize(
    ("algorithm", "observations", "normalize"),
    [
        ("A2C", Box(-1, 5, (3,)), {"clip_obs": 2.5, "epsilon": 0.1}),
        ("SAC", Box(-1, 3, (1, 3)), {}),
        ("A2C", STATE, {"norm_obs": False}),
        ("A2C", MIXED, {"norm_obs_keys": ["a"], "clip_obs": 1.0}),
    ],
)
def test_normalization(algorithm, observations, normalize, tmp_path):
    model = make(algorithm, observations, normalize=normalize).learn(20)
    model.env.save(tmp_path / "stats.pkl")
    policy = load_policy(saved(model, tmp_path))
    assert_same_actions(policy, model)
    assert_same_actions(policy, model, widen=3)


def test_checkpoint_callback_statistics_go_with_their_own_snapshot(tmp_path):
    model = make("A2C", normalize={})
    model.learn(20, sb3.common.callbacks.CheckpointCallback(10, tmp_path, save_vecnormalize=True))
    for steps in 10, 20:
        theirs = vec_env.VecNormalize.load(tmp_path / f"rl_model_vecnormalize_{steps}_steps.pkl", model.env)
        ours = load_policy(tmp_path / f"rl_model_{steps}_steps").params["normalization"]
        np.testing.assert_allclose(ours["mean"], theirs.obs_rms.mean, rtol=1e-6)


@pytest.mark.parametrize(
    ("algorithm", "observations"),
    [("A2C", STATE), ("SAC", Box(5, 9, (3,))), ("DQN", Box(-np.inf, np.inf, (3,), np.float64))],
)
def test_checkpoint_shows_whether_statistics_are_missing(algorithm, observations, tmp_path):
    load_policy(saved(make(algorithm, observations).learn(10), tmp_path))
    with pytest.raises(InputError, match="trained with VecNormalize"):
        load_policy(saved(make(algorithm, observations, normalize={}).learn(10), tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "sde"), [("DQN", False), ("TD3", False), ("SAC", True)])
def test_the_optimiser_shows_normalisation_where_the_last_observation_does_not(algorithm, sde, tmp_path):
    wide = Box(-30, 30, (3,))  # It holds every normalised observation too.
    agent = functools.partial(make, algorithm, wide, sde=sde, net_arch=[64, 64])
    load_policy(saved(agent().learn(400), tmp_path))
    normalized = saved(agent(normalize={}).learn(400), tmp_path, "normalized")
    # Loading it for more training forgets the last observation.
    again = saved(getattr(sb3, algorithm).load(normalized, agent().env), tmp_path, "again")
    for path in normalized, again:
        with pytest.raises(InputError, match="trained with VecNormalize"):
            load_policy(path)


def test_multidiscrete_actions_take_the_form_of_the_environment(tmp_path):
    path = saved(make("PPO", MultiDiscrete([3, 4]), MultiDiscrete([2, 5])), tmp_path)
    observations = gymnax_spaces.Tuple([gymnax_spaces.Discrete(3), gymnax_spaces.Discrete(4)])
    as_tuple = gymnax_spaces.Tuple([gymnax_spaces.Discrete(2), gymnax_spaces.Discrete(5)])
    as_box = gymnax_spaces.Box(0, np.array([1, 4]), (2,), np.int32)
    expected = load_policy(path)((2, 1))
    assert load_policy(path, GymnaxSpaces(observations, as_tuple))((2, 1)) == tuple(expected)
    assert (load_policy(path, GymnaxSpaces(observations, as_box))((2, 1)) == expected).all()
    assert (load_policy(path)((3, 1)) == -1).all()
    with pytest.raises(InputError, match=r"MultiDiscrete\(2, 5\), but the environment takes Box"):
        load_policy(path, GymnaxSpaces(observations, gymnax_spaces.Box(-1, 1, (2,))))


def test_dict_observations_must_have_the_entries_of_the_agent(tmp_path):
    path = saved(make("DQN", Dict({"goal": STATE})), tmp_path)
    box, actions = gymnax_spaces.Box(-3, 3, (3,)), gymnax_spaces.Discrete(4)
    policy = load_policy(path, GymnaxSpaces(gymnax_spaces.Dict({"goal": box}), actions))
    with pytest.raises(InputError, match="entry 'goal'"):
        policy({"target": np.zeros(3)})
    with pytest.raises(InputError, match=r"observes 'goal'.* gives 'target'"):
        load_policy(path, GymnaxSpaces(gymnax_spaces.Dict({"target": box}), actions))


class Doubling(sb3.common.torch_layers.FlattenExtractor):
    def forward(self, observations):
        return 2 * observations


def local_policy_class():
    class Custom(sb3.common.policies.ActorCriticPolicy):
        pass

    return Custom


@pytest.mark.parametrize(
    ("algorithm", "options", "cause"),
    [
        ("PPO", {"features_extractor_class": Doubling}, "Doubling"),
        ("PPO", {"policy": local_policy_class()}, "a custom class from .*test_sb3_peers"),
        ("PPO", {"activation_fn": torch.nn.PReLU}, "PReLU"),
        ("SAC", {"activation_fn": functools.partial(torch.nn.LeakyReLU, 0.2)}, "partial.*LeakyReLU"),
        ("PPO", {"observations": Discrete(3, start=1)}, "does not start at 0"),
    ],
)
def test_what_cannot_be_reproduced_is_refused_by_name(algorithm, options, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        load_policy(saved(make(algorithm, **options), tmp_path))


def test_layer_added_by_hand_is_refused(tmp_path):
    model = make("PPO")
    model.policy.mlp_extractor.policy_net.insert(1, torch.nn.LayerNorm(8))
    with pytest.raises(InputError, match=r"policy_net\.1\.weight"):
        load_policy(saved(model, tmp_path))


def test_shared_layers_of_version_1_come_first(tmp_path):
    model = make("PPO")
    extractor = model.policy.mlp_extractor
    whole = extractor.policy_net
    extractor.shared_net, extractor.policy_net = (
        torch.nn.Sequential(*whole[:2]),
        torch.nn.Sequential(*whole[2:]),
    )
    policy = load_policy(saved(model, tmp_path))
    extractor.policy_net = whole
    assert_same_actions(policy, model)


def test_transposed_and_double_precision_tensors(tmp_path):
    model = make("PPO")
    head = model.policy.action_net
    head.weight.data = head.weight.data.T.contiguous().T
    head.double()
    policy = load_policy(saved(model, tmp_path))
    head.float()
    assert_same_actions(policy, model)
