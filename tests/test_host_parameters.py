"""A change of a Gymnasium environment's parameter acts in full, or is refused."""

import functools
import threading

import gymnasium
import pytest
from hosts import Toy, evaluate, returns_of, still

import jaxrobust as jxr


class Loaded(Toy):
    length = 1

    def __init__(self):
        self.body, self.load = 1.0, 0.1
        self.total = self.body + self.load

    def pay(self):
        return (1 - 0.01 * self.load) / self.total


class FromArguments(Loaded):
    def __init__(self, cargo=0.1, body=1.0):
        self.load, self.total = cargo, body + cargo


class FromClass(Loaded):
    load = 0.1

    def __init__(self):
        self.parts = {"total": 1 + self.load}

    def pay(self):
        return (1 - 0.01 * self.load) / self.parts["total"]


class IntoClosure(Loaded):
    def __init__(self, load=0.1):
        self.load, self.rule = load, lambda: (1 - 0.01 * self.load) / (1 + load)

    def pay(self):
        return self.rule()


class OnFirstUse(Loaded):
    def __init__(self):
        self.load = 0.1

    @functools.cached_property
    def total(self):
        return 1 + self.load


class OnFirstReset(OnFirstUse):
    def begin(self):
        self.pays = getattr(self, "pays", None) or super().pay()

    def pay(self):
        return self.pays


class Simulator:
    def __init__(self, total):
        self.total, self.lock = total, threading.Lock()


class IntoSimulator(Loaded):
    def __init__(self):
        self.load = 0.1
        self.world = Simulator(1 + self.load)

    def pay(self):
        return (1 - 0.01 * self.load) / self.world.total


@pytest.mark.slow
@pytest.mark.parametrize(
    "env",
    [
        Loaded,
        Loaded(),
        FromArguments,
        FromArguments(),
        FromClass,
        IntoClosure,
        IntoClosure(),
        OnFirstUse,
        OnFirstReset,
        IntoSimulator,
    ],
)
def test_a_change_reaches_what_the_constructor_derives(env):
    result = evaluate(env, still, jxr.sweep(jxr.ParameterChange, load=[1, 3]), episodes=300)
    assert result.summary["mean_return"].tolist() == pytest.approx([0.999 / 1.1, 0.495, 0.2425])
    assert returns_of(evaluate(env, still, params={"load": 1}, episodes=1)) == pytest.approx(0.495)


def test_derived_values_follow_a_window_and_keep_earlier_edits():
    env = Loaded()
    env.length, env.body, env.total = 4, 2.0, 2.1
    result = evaluate(env, still, jxr.ParameterChange(load=1, start=1, stop=3), episodes=1, record=1)
    assert result.trajectories["reward"][4:].tolist() == pytest.approx([0.999 / 2.1, 0.33, 0.33, 0.999 / 2.1])


def test_arguments_come_from_the_function_that_makes_it():
    change = jxr.ParameterChange(load=1)
    assert returns_of(evaluate(lambda: FromArguments(body=2), still, change, episodes=1))[1] == pytest.approx(
        0.33
    )
    with pytest.raises(jxr.InputError, match=r"cannot be run again.*Pass a function"):
        evaluate(FromArguments(body=2), still, change)


class Tank(Toy):
    def __init__(self):
        self.capacity, self.wind_power, self.enable_wind = 3.0, 2.0, False

    def begin(self):
        self.fuel = self.capacity

    def pay(self):
        return self.fuel + (self.wind_power if self.enable_wind else 0)


@pytest.mark.parametrize(
    ("env", "disturbance", "message"),
    [
        (Tank, jxr.ParameterChange(capacity=9, start=2), "Only the reset reads 'capacity'"),
        (Tank, jxr.ParameterChange(capacity=9, stop=1), "Only the reset reads 'capacity'"),
        (Tank, jxr.ParameterDrift(capacity=1), "Only the reset reads 'capacity'"),
        (IntoSimulator, jxr.ParameterChange(load=9, start=2), "Only the reset reads 'load'"),
        (Tank, jxr.ParameterChange(wind_power=1000), "only once 'enable_wind' is changed"),
    ],
)
def test_a_change_that_could_not_act_is_refused(env, disturbance, message):
    with pytest.raises(jxr.InputError, match=message):
        evaluate(env, still, disturbance, horizon=5)


@pytest.mark.slow
def test_those_parameters_work_where_they_can():
    def returned(disturbance, **more):
        return returns_of(evaluate(Tank, still, disturbance, episodes=1, **more)).ravel().tolist()

    assert returned(jxr.ParameterChange(capacity=9)) == [15, 45]
    assert returned(jxr.ParameterChange(wind_power=7), params={"enable_wind": True}) == [25, 50]
    assert returned(jxr.ParameterChange(wind_power=7, enable_wind=True)) == [15, 50]


def test_a_search_over_a_parameter_behind_a_switch_of_text_does_not_say_that_it_holds():
    class Modes(Toy):
        mode, gust = "calm", 1.0

        def pay(self):
            return 1 - (self.gust if self.mode == "stormy" else 0)

    gusts = jxr.sweep(jxr.ParameterChange, gust=[1, 1000])
    found = jxr.breaking_point(Modes, still, gusts, threshold=0, episodes=2, progress=False)
    assert "no effect" in str(found) and "holds" not in str(found)


class Taxed(gymnasium.RewardWrapper):
    def __init__(self, env, rate=0.5):
        super().__init__(env)
        self.rate, self.kept, self.capacity = rate, 1 - rate, 100.0

    def reward(self, reward):
        return min(reward * self.kept, self.capacity)


@pytest.mark.slow
def test_a_wrappers_attributes_are_parameters():
    changes = [
        jxr.ParameterChange(rate=0.9),
        jxr.ParameterChange(Taxed_capacity=1),
        jxr.ParameterChange(capacity=1),
    ]
    result = evaluate(Taxed(Tank()), still, changes, episodes=2)
    assert result.summary["mean_return"].tolist() == pytest.approx([7.5, 1.5, 5, 2.5])


@pytest.mark.slow
def test_a_declared_parameter_holds_through_a_reset_that_rebuilds_it():
    class Rebuilds(Toy):
        def begin(self):
            self.config = {"pay": 1.0}

        def pay(self):
            return self.config["pay"]

    jxr.declare_parameter(
        Rebuilds, "wage", get=lambda env: env.config["pay"], set=lambda env, x: env.config.update(pay=x)
    )
    changes = [
        jxr.ParameterScale(wage=3),
        jxr.ParameterChange(wage=0, start=1, stop=3),
        jxr.ParameterDrift(wage=1),
    ]
    assert evaluate(Rebuilds, still, changes, episodes=300).summary["mean_return"].tolist() == [5, 15, 3, 15]


@pytest.mark.parametrize(
    ("kind", "name", "get", "message"),
    [
        (Toy(), "x", abs, "must be a class"),
        (Toy, "a b", abs, "name must be"),
        (Toy, "x", 3, "must be functions"),
    ],
)
def test_a_bad_declaration_is_refused(kind, name, get, message):
    with pytest.raises(jxr.InputError, match=message):
        jxr.declare_parameter(kind, name, get=get, set=max)
