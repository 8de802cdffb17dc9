import itertools
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.special import entr

import jaxrobust as jxr
from jaxrobust import agents
from jaxrobust.core.errors import InputError
from jaxrobust.engine.cpu.one_kernel import with_kernels
from jaxrobust.envs.olfactory import Olfactory
from jaxrobust.policies.olfactory import point_based_agent
from jaxrobust.policies.olfactory.model import model_of
from jaxrobust.policies.policy import Percept
from jaxrobust.training.perseus import train_vectors

DATA = Path(__file__).parent / "data"
PLUME = np.load(DATA / "olfactory-plume.npz")["frames"]
KEY = jax.random.key(0)
NORTH, EAST, SOUTH, WEST = range(4)
BELIEF_AGENTS = ["infotaxis", "space_aware_infotaxis", "qmdp", "thompson", "most_likely_state"]


def noise(*shape):
    random = np.random.default_rng(0)
    return random.random(shape) * random.random(shape[-2:]) * 2


WORLDS = {
    "long and diagonal moves": {
        "data": noise(30, 5, 7),
        "data_source_position": (2, 1),
        "margins": [[0, 1], [2, 0]],
        "thresholds": [0.3, 0.7],
        "moves": [(-1, 1), (2, 0), (0, -3), (1, 1)],
    },
    "layers, a wrap and one row of starts": {
        "data": noise(2, 30, 4, 18),
        "data_source_position": (2, 3),
        "layers": True,
        "thresholds": 0.4,
        "boundary_condition": "wrap_horizontal",
        "start_zone": [[0, 1], [1, 18]],
        "moves": [(0, -1, 0), (1, 0, 1), (1, 1, 0), (0, 0, -1)],
        "space_aware": True,
    },
    "three dimensions": {"data": noise(30, 3, 4, 5), "data_source_position": (1, 1, 0), "thresholds": 0.4},
}


class Textbook:
    """The belief agents as they are defined: in float64, over the whole grid, with every next belief."""

    def __init__(self, env):
        self.env, self.cells = env, np.indices(env.shape).reshape(len(env.shape), -1).T
        offsets, size = self.cells - env.source_position, np.array(env.shape)
        self.at_source, self.l1 = np.linalg.norm(offsets, axis=1) <= env.source_radius, abs(offsets).sum(1)
        moved = self.cells + env.moves[:, None]
        moved = np.where(env.wraps, moved % size, moved.clip(0, size - 1))
        self.next = np.ravel_multi_index(tuple(np.moveaxis(moved, 2, 0)), env.shape)
        self.distance = np.where(self.at_source, 0, np.inf)
        for _ in self.cells:
            self.distance = np.minimum(self.distance, 1 + self.distance[self.next].min(axis=0))
        levels = env.level_shares().reshape(len(env.layers), env.num_levels, -1) * ~self.at_source
        self.likelihood = [np.vstack([levels[layer], self.at_source]) for layer in env.sniffed_layers]
        starts, probabilities = env.starts()
        first = np.ravel_multi_index(tuple(starts.values()), env.shape)
        self.prior = np.bincount(first, probabilities, len(self.cells))

    def outcomes(self, belief):
        """The chances [actions, readings] and the next beliefs [actions, readings, cells]."""
        moved = [np.bincount(following, belief, len(belief)) for following in self.next]
        joint = np.array(moved)[:, None] * self.likelihood
        chances = joint.sum(axis=2)
        return chances, joint / np.where(chances > 0, chances, 1)[..., None]

    def infotaxis(self, belief):
        chances, beliefs = self.outcomes(belief)
        return (chances * entr(beliefs).sum(axis=2)).sum(axis=1)

    def space_aware_infotaxis(self, belief):
        chances, beliefs = (each[:, :-1] for each in self.outcomes(belief))
        bits = entr(beliefs).sum(axis=2) / np.log(2)
        return (chances * np.log2(np.where(chances > 0, beliefs @ self.l1 + 2 ** (bits - 1) - 0.5, 1))).sum(1)

    def qmdp(self, belief):
        return -(0.99 ** self.distance[self.next]) @ belief

    def most_likely_state(self, belief):
        modes = belief > belief.max() * (1 - 1e-5)
        return 1.0 * ~np.isin(range(len(self.next)), self.distance[self.next].argmin(axis=0)[modes])

    def wander(self, random, steps):
        """Random moves and readings, as (last action, level, belief after them)."""
        belief = self.prior
        yield 0, 0, belief
        for _ in range(steps):
            action = random.integers(len(self.next))
            chances, beliefs = (each[action, :-1] for each in self.outcomes(belief))
            if not chances.any():
                return
            level = random.choice(len(chances), p=chances / chances.sum())
            belief = beliefs[level]
            yield action, level, belief


@jax.jit
def act(agent, memory, last_action, level, step, key=KEY):
    return agent.act(memory, Percept(level, last_action, 0.0, step), key)


def assert_takes_the_cheapest_action(agent, textbook, costs_of, steps=25):
    random = np.random.default_rng(0)
    for _ in range(12):
        memory = agent.start(KEY)
        for step, (last_action, level, belief) in enumerate(textbook.wander(random, steps)):
            action, memory, diagnostics = act(agent, memory, np.int32(last_action), np.int32(level), step)
            costs = costs_of(belief)
            assert costs[action] - costs.min() <= 2e-6 * abs(costs).max() + 1e-14
            assert diagnostics["recoveries"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["olfactory", "olfactory-edges"])
@pytest.mark.parametrize("agent", ["qmdp", "infotaxis"])
def test_steps_match_olfactory_navigation(name, agent):
    reference = json.loads((DATA / f"{name}.json").read_text())
    env = Olfactory(PLUME, **reference["config"])
    episodes = jxr.all_starts(env, getattr(agents, agent)(env), horizon=reference["horizon"]).episodes
    steps = episodes["length"].where(episodes["success"], -1)
    expected = np.array(reference[f"{agent}_steps"])
    # The original's infotaxis stands still once it is certain where it is. Ours then walks to the source.
    compared = (expected >= 0) | (agent == "qmdp")
    assert np.mean((steps == expected)[compared]) >= 0.98


@pytest.mark.slow
@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize("name", ["infotaxis", "space_aware_infotaxis", "qmdp", "most_likely_state"])
def test_agents_choose_as_their_definitions_say(name, world):
    env = Olfactory(**WORLDS[world])
    textbook = Textbook(env)
    assert_takes_the_cheapest_action(getattr(agents, name)(env), textbook, getattr(textbook, name))


@pytest.mark.slow
def test_infotaxis_weighs_a_tiny_doubt_and_breaks_exact_ties_by_the_lowest_action():
    weights = np.zeros((9, 9))
    weights[4, 4] = 1
    for doubt in (0, 1e-10):
        weights[6, 7] = doubt
        env = Olfactory(hit_probabilities=noise(9, 9) / 2, data_source_position=(0, 0), start_zone=weights)
        agent, textbook = agents.infotaxis(env), Textbook(env)
        expected = textbook.infotaxis(textbook.prior).argmin()
        assert (expected == NORTH) == (doubt == 0)
        assert act(agent, agent.start(KEY), 0, 0, 0)[0] == expected


@pytest.mark.slow
def test_thompson_draws_from_its_belief():
    weights = np.zeros((9, 20))
    weights[[8, 4, 0, 4], [10, 0, 10, 19]] = 0.1, 0.2, 0.3, 0.4
    agent = agents.thompson(Olfactory(np.zeros((1, 9, 20)), (4, 10), start_zone=weights))
    actions = jax.vmap(lambda key: act(agent, agent.start(key), 0, 0, 0, key)[0])(jax.random.split(KEY, 8000))
    np.testing.assert_allclose(np.bincount(actions) / 8000, [0.1, 0.2, 0.3, 0.4], atol=0.02)


@pytest.mark.slow
def test_thompson_draws_along_three_axes():
    weights = np.zeros((3, 3, 3))
    weights[[1, 1, 1, 1, 0, 2], [2, 1, 0, 1, 1, 1], [1, 0, 1, 2, 1, 1]] = shares = np.arange(1, 7) / 21
    agent = agents.thompson(Olfactory(np.zeros((1, 3, 3, 3)), (1, 1, 1), source_radius=0, start_zone=weights))
    actions = jax.vmap(lambda key: act(agent, agent.start(key), 0, 0, 0, key)[0])(jax.random.split(KEY, 8000))
    np.testing.assert_allclose(np.bincount(actions) / 8000, shares, atol=0.02)


def test_cast_and_surge_widens_its_sweeps_until_a_hit():
    agent = agents.cast_and_surge(Olfactory(PLUME, (7, 0)))
    memory, moves = agent.start(KEY), ""
    for step, level in enumerate([0] * 10 + [1, 1, 0, 0, 0]):
        action, memory, _ = act(agent, memory, 0, level, step)
        moves += "NESW"[action]
    assert moves == "NWSSWNNNWS" + "WWNWS"


@pytest.mark.slow
def test_an_impossible_reading_restarts_the_search_and_is_counted():
    believed = np.zeros((1, 1, 12))
    believed[..., 2] = 1
    env = Olfactory(believed, (0, 0), source_radius=0)
    smelly = env.variant(data=np.ones_like(believed))
    episodes = jxr.all_starts(smelly, agents.qmdp(env)).episodes
    assert (episodes["length"] == episodes["x"]).all()
    # The first hit places it at x = 2. Each later one, short of the source, contradicts that.
    assert (episodes["recoveries"] == (episodes["x"] - 2).clip(0)).all()


def assert_lanes_agree(env, agent):
    """Many lanes are how a GPU runs an agent. False detections bring restarts."""
    one, many = (
        jxr.all_starts(env, agent.replace(lanes=lanes), jxr.FalseDetection(0.1), horizon=40).episodes
        for lanes in (1, 16)
    )
    columns = ["length", "success", "recoveries"]
    assert (one[columns] == many[columns]).all(axis=1).mean() >= 0.95


@pytest.mark.slow
@pytest.mark.parametrize(("name", "world"), list(zip(BELIEF_AGENTS, itertools.cycle(WORLDS))))
def test_one_lane_and_many_give_the_same_episodes(name, world):
    env = Olfactory(**WORLDS[world])
    assert_lanes_agree(env, getattr(agents, name)(env))


@pytest.mark.slow
def test_the_point_based_agent_runs_on_many_lanes(trained):
    assert_lanes_agree(*trained)


@pytest.mark.slow
def test_every_belief_agent_steps_as_one_kernel(trained):
    env, point_based = trained
    for agent in [point_based, *(getattr(agents, name)(env) for name in BELIEF_AGENTS)]:
        lowered = jax.jit(with_kernels(act.__wrapped__)).lower(agent, agent.start(KEY), 0, 0, 0)
        assert "xla_cpu_small_call" in lowered.as_text()


@pytest.mark.slow
def test_an_agent_can_be_a_constant_of_a_compiled_rollout():
    env, params = jxr.make("Olfactory-v0", data=PLUME, data_source_position=(7, 0), moves=[(0, -1)])
    agent = agents.qmdp(env)
    lengths = jax.jit(lambda key: jxr.rollout(key, env, params, agent, episodes=4, horizon=50).length)(KEY)
    assert lengths.tolist() == jxr.evaluate(env, agent, episodes=4, horizon=50).episodes["length"].tolist()
    assert jax.jit(lambda: act(agent, agent.start(KEY), 0, 0, 0)[0])() == 0


@pytest.mark.slow
def test_variants_and_an_agent_made_again_compile_nothing(caplog):
    def run(**changes):
        env = Olfactory(PLUME, (7, 0), margins=(8, 20))
        starts = {"y": [10], "x": [30]}
        return jxr.all_starts(env.variant(**changes), agents.qmdp(env), starts=starts, horizon=50)

    run()
    with jax.log_compiles():
        run(multiplier=(2, 0.4)), run(scale=0.6), run(scale=2)
    assert "Compiling" not in caplog.text


@pytest.fixture(scope="module")
def trained():
    """An agent of alpha vectors, which `point_based` returns only where they search best."""
    env = Olfactory(scale=0.4)
    planner = train_vectors(model_of(env), agents.space_aware_infotaxis(env).params, 48, 200, 4, KEY)
    return env, point_based_agent.PointBased.of("point_based", planner)


@pytest.mark.slow
def test_the_point_based_agent_beats_qmdp(trained):
    env, agent = trained
    point_based, qmdp = (
        jxr.all_starts(env, each, horizon=300).episodes["discounted_rewards"].mean()
        for each in (agent, agents.qmdp(env))
    )
    assert point_based > qmdp


@pytest.mark.slow
def test_the_point_based_agent_saves_loads_and_follows_its_best_vector(trained, tmp_path, monkeypatch):
    env, agent = trained
    agent.save(tmp_path / "agent.npz")
    loaded = agents.load_point_based(tmp_path / "agent.npz", env)
    assert jax.tree.all(jax.tree.map(np.array_equal, loaded, agent))
    saved = dict(np.load(tmp_path / "agent.npz"))
    alphas = saved["alphas"].reshape(48, -1)

    def costs(belief):
        return -np.where(saved["actions"] == np.arange(4)[:, None], alphas @ belief, 0).max(axis=1)

    assert_takes_the_cheapest_action(loaded, Textbook(env), costs, steps=10)

    np.savez(tmp_path / "newer.npz", **saved | {"format_version": 3})
    np.savez(tmp_path / "cut.npz", **saved | {"alphas": alphas[:3]})
    (tmp_path / "text.npz").write_text("no agent")
    for name, message in {
        "newer": "version 3",
        "cut": "damaged",
        "text": "not a saved",
        "no": "no file",
    }.items():
        with pytest.raises(InputError, match=message):
            agents.load_point_based(tmp_path / f"{name}.npz")
    with pytest.raises(InputError, match="other moves"):
        agents.load_point_based(tmp_path / "agent.npz", env.variant(moves=[(0, 1)]))
    monkeypatch.setattr(point_based_agent, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="unpacks to more"):
        agents.load_point_based(tmp_path / "agent.npz")


def test_agents_refuse_what_they_cannot_run_in():
    with pytest.raises(InputError, match="needs the Olfactory-v0"):
        agents.infotaxis("Thermostat-v0")
    with pytest.raises(InputError, match="North, South and West"):
        agents.cast_and_surge(Olfactory(PLUME, (7, 0), moves=[(1, 1)]))
    with pytest.raises(InputError, match="must together be at most"):
        agents.point_based("Olfactory-v0", beliefs=100_000)


@pytest.mark.slow
@pytest.mark.parametrize("start", [(9, 8), (0, 11), (4, 0)])
def test_infotaxis_walks_straight_to_the_source_from_a_start_that_it_knows(start):
    known = np.zeros((10, 12))
    known[start] = 1
    arguments = {"hit_probabilities": np.full((10, 12), 0.3), "start_zone": known, "source_radius": 0}
    env, _ = jxr.make("Olfactory-v0", data_source_position=(4, 5), **arguments)
    episodes = jxr.evaluate(env, jxr.agents.infotaxis(env), episodes=4).episodes
    assert episodes["success"].all() and set(episodes["length"]) == {abs(start[0] - 4) + abs(start[1] - 5)}
