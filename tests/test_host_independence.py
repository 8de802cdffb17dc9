"""An episode on the host depends on its seed alone, or else runs in order."""

import itertools
import random
import threading

import gymnasium
import numpy as np
import pytest
from hosts import SEED, TellsSeed, Toy, balance, evaluate, plain_return, returns_of, seeds_of, still

import jaxrobust as jxr

NOTHING = jxr.ObservationBias(0.0)


def test_a_step_that_is_a_closure_over_the_environment():
    env = gymnasium.make("CartPole-v1", max_episode_steps=100)
    step = env.step

    def paying_by_state(action):
        observation, _, *rest = step(action)
        return observation, float(abs(env.unwrapped.state[2]) < 0.2), *rest

    env.step = paying_by_state
    assert returns_of(evaluate(env, balance, episodes=40)).tolist() == [[100] * 40]


READ_BY_NAME = gymnasium.make("CartPole-v1", max_episode_steps=20)


def position_of_the_global(_):
    return READ_BY_NAME.unwrapped.state[0]


@pytest.mark.parametrize("how", ["closure", "global"])
def test_a_reward_that_reads_the_environment_from_outside(how):
    inner = gymnasium.make("CartPole-v1", max_episode_steps=20) if how == "closure" else READ_BY_NAME
    reward = (lambda _: inner.unwrapped.state[0]) if how == "closure" else position_of_the_global
    env = TellsSeed(gymnasium.wrappers.TransformReward(inner, reward))
    episodes = evaluate(env, balance, episodes=12, metrics=SEED).episodes
    expected = [plain_return(env, lambda x: int(balance(x)), seed) for seed in seeds_of(episodes)]
    np.testing.assert_allclose(episodes["episode_return"], expected, rtol=1e-5, atol=1e-6)
    assert np.std(expected) > 0.1


def test_the_users_environment_goes_on_where_it_was():
    env, twin = gymnasium.make("Pendulum-v1"), gymnasium.make("Pendulum-v1")
    for each in env, twin:
        each.reset(seed=3)
        each.step(np.ones(1))
    evaluate(env, still, jxr.ParameterScale(m=2), episodes=3, horizon=7)
    assert env.step(np.ones(1))[1] == twin.step(np.ones(1))[1] and env._elapsed_steps == 2
    assert (env.reset()[0] == twin.reset()[0]).all()


class Cases(Toy):
    length = 1

    def __init__(self, each=1):
        self.cases = itertools.cycle(np.repeat(range(10), each).tolist())

    def begin(self):
        self.case = next(self.cases)

    def pay(self):
        return self.case


class Counted(Toy):
    """The case moves on when an episode ends."""

    def __init__(self):
        self.ended = 0

    def pay(self):
        case, is_last = self.ended % 10, self.time == self.length
        self.ended += is_last
        return case * is_last


class SharedCount(Toy):
    length, resets = 1, 0

    def begin(self):
        SharedCount.resets += 1

    def pay(self):
        return SharedCount.resets % 10


@pytest.mark.parametrize("env", [Cases, Cases(), lambda: Cases(each=20), Counted, SharedCount])
def test_cases_that_come_in_order_run_in_order_and_are_not_paired(env):
    result = evaluate(env, still, NOTHING, episodes=200)
    assert result.summary["mean_return"].tolist() == [4.5, 4.5]
    assert result.summary["difference_high"][1] == pytest.approx(1.966 * np.sqrt(2 * 8.2915 / 200), rel=0.05)
    assert "unpaired" in result.settings["intervals"]


def test_an_ordered_study_streams_to_a_folder_and_opens_again(tmp_path):
    for _ in range(2):
        result = evaluate(Cases, still, NOTHING, episodes=300, out=tmp_path, record=2)
        assert returns_of(result).tolist() == [list(range(10)) * 30] * 2


class Wears(Toy):
    """Its reset forgets the wear."""

    def __init__(self, after=0.0):
        self.wear, self.after = 0.0, after

    def pay(self):
        self.wear += abs(self.action[0]) >= self.after
        return 10 - self.wear


@pytest.mark.parametrize("env", [Wears, Wears()])
def test_state_that_a_reset_forgets_gets_a_new_environment(env):
    result = evaluate(env, still, NOTHING, episodes=300)
    assert (returns_of(result) == 9 + 8 + 7 + 6 + 5).all() and "paired" not in result.settings


@pytest.mark.parametrize("streamed", [False, True])
def test_a_leak_that_only_the_policy_reaches_is_found_during_the_run(streamed, tmp_path):
    """No random action is as strong as this policy's."""
    for _ in range(1 + streamed):
        out = tmp_path if streamed else None
        result = evaluate(lambda: Wears(after=2), lambda x: still(x) + 2, episodes=600, out=out)
        assert (returns_of(result) == 35).all() and result.settings["learned"]["arrangement"]["fresh"]


WORLD = {}


class OneWorld(Toy):
    """As a simulator with one connection for each process."""

    def begin(self):
        WORLD["sum"] = self.np_random.uniform()

    def pay(self):
        WORLD["sum"] += 1
        return WORLD["sum"]


def test_environments_that_share_a_world_run_one_at_a_time():
    result = evaluate(lambda: TellsSeed(OneWorld()), still, NOTHING, episodes=20, metrics=SEED)
    expected = [5 * np.random.default_rng(seed).uniform() + 15 for seed in seeds_of(result.episodes)]
    np.testing.assert_allclose(result.episodes["episode_return"], expected, rtol=1e-6)
    assert "paired" not in result.settings


MODULE_GENERATOR = np.random.default_rng()


class Draws(Toy):
    shared = random.Random()

    def __init__(self, where):
        own = np.random.default_rng()
        self.where, self.deep = where, {"parts": [(own.uniform,)]}
        self.closed = lambda: own.uniform()

    def pay(self):
        return {
            "numpy": lambda: np.random.randn(),  # noqa: NPY002
            "random": lambda: random.random(),
            "module": lambda: MODULE_GENERATOR.uniform(),
            "class": lambda: self.shared.random(),
            "space": lambda: self.action_space.sample()[0],
            "deep": lambda: self.deep["parts"][0][0](),
            "closure": lambda: self.closed(),
        }[self.where]()


@pytest.mark.parametrize("where", ["numpy", "random", "module", "class", "space", "deep", "closure"])
def test_the_seed_sets_every_generator_that_can_be_reached(where):
    np.random.seed(5)  # noqa: NPY002
    result = evaluate(lambda: Draws(where), still, NOTHING, episodes=30)
    nominal, again = returns_of(result)
    assert len(set(nominal)) == 30 and (nominal == again).all() and result.settings["lanes"] != [1]
    assert np.random.rand() == np.random.RandomState(5).rand()  # noqa: NPY002
    assert jxr.replay(result, 1, 17).matches


def test_a_constructor_that_draws_gives_each_episode_its_own_draw():
    class Drawn(Toy):
        def __init__(self):
            self.rates = {"pay": random.random()}

        def pay(self):
            return self.rates["pay"]

    nominal, again = returns_of(evaluate(Drawn, still, NOTHING, episodes=30))
    assert len(set(nominal)) == 30 and (nominal == again).all()


def test_a_copy_never_releases_what_the_original_holds():
    released = []

    class Handle:
        def __del__(self):
            released.append(True)

    env = Toy()
    env.handle, env.lock = Handle(), threading.Lock()
    assert returns_of(evaluate(env, still, episodes=3)).tolist() == [[5] * 3] and not released


@pytest.mark.slow
def test_an_endless_episode_without_a_time_limit_asks_for_a_horizon():
    with pytest.raises(jxr.InputError, match="10,000 steps, so give horizon="):
        evaluate(gymnasium.make("CartPole-v1").unwrapped, balance, episodes=1)
