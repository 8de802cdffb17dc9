"""A new environment family or policy format needs its own file and one line in a registry."""

import json
import traceback

import jax.numpy as jnp
import pytest
from flax import struct
from gymnax.environments import spaces
from toys import Clock

import jaxrobust as jxr
from jaxrobust.envs import registry
from jaxrobust.envs.protocol import Acts, Family, PureAdapter, Response
from jaxrobust.policies import loading
from jaxrobust.policies.formats.protocol import Format


@struct.dataclass
class Settings:
    first: float = 1.0
    interest: float = 0.5
    goal: float = 5.0
    unused: float = 0.0
    max_steps_in_episode: int = 10


class Savings(PureAdapter):
    """A balance, which is also the reward, grows by its interest and the action until it reaches a goal."""

    name, default_params = "Savings-v0", Settings()

    def __init__(self):
        self.env = self

    def observation_space(self, params):
        return spaces.Box(0.0, 10.0, (1,))

    def action_space(self, params):
        return spaces.Box(0.0, 1.0, (1,))

    def reset(self, key, params, start):
        balance = jnp.float32(start.get("balance", params.first))
        return balance[None], {"balance": balance}

    def step(self, key, state, action, params):
        balance = state["balance"] * (1 + params.interest) + action[0]
        return Response(balance[None], {"balance": balance}, balance, balance >= params.goal, False, {})


@pytest.fixture
def family(monkeypatch):
    new = Family(lambda env: None, lambda wanted: [Savings.name], lambda *_: Savings())
    monkeypatch.setattr(registry, "FAMILIES", [*registry.FAMILIES, new])


def rest(observation):
    return jnp.zeros(1)


def test_a_new_family_runs_in_the_studies(family):
    result = jxr.evaluate("Savings-v0", rest, jxr.ParameterChange(interest=1), episodes=2)
    assert result.summary["mean_return"].tolist() == [1.5 + 2.25 + 3.375 + 5.0625, 2 + 4 + 8]
    assert jxr.all_starts("Savings-v0", rest, starts={"balance": [4.0]}).summary["mean_return"][0] == 6
    found = jxr.breaking_point(
        "Savings-v0",
        rest,
        jxr.sweep(jxr.ActionBias, offset=[0, 1]),
        threshold=3.5,
        worse="lower",
        measure="length",
    )
    assert found.summary["breaking_point"][0] == pytest.approx((5 - 3.375) / 4.75, abs=0.01)


def test_an_adapter_knows_when_each_parameter_acts():
    acts = {name: Savings().acts(Settings(), name) for name in ("first", "interest", "goal", "unused")}
    assert list(acts.values()) == [Acts.AT_RESET, Acts.ON_STEPS, Acts.ON_ENDING, Acts.NEVER]


def test_a_later_change_of_what_acts_only_at_reset_is_refused():
    assert (
        jxr.evaluate(Savings(), rest, jxr.ParameterChange(first=4), episodes=1).summary["mean_return"][1] == 6
    )
    with pytest.raises(jxr.InputError, match="Only the reset reads"):
        jxr.evaluate(Savings(), rest, jxr.ParameterChange(first=4, start=2))


def test_a_new_policy_format_opens_everywhere(monkeypatch, tmp_path):
    def read(path, request):
        return jxr.Policy(lambda action, *_: action, jnp.array(json.loads(path.read_text())))

    new = Format("a constant action", lambda path: path.suffix == ".action", read)
    monkeypatch.setattr(loading, "FORMATS", [*loading.FORMATS, new])
    (tmp_path / "a.action").write_text("[0.5, 0]")
    policy = jxr.load_policy(tmp_path / "a.action", Clock())
    assert jxr.evaluate(Clock(), policy, episodes=1).summary["mean_return"][0] == 10
    (tmp_path / "a.txt").touch()
    with pytest.raises(jxr.InputError, match="nor a constant action"):
        jxr.load_policy(tmp_path / "a.txt")


def broken(*_):
    raise KeyError("mine")


class BrokenClock(Clock):
    step_env = broken


class BrokenNoise(jxr.Disturbance):
    observation = broken


@pytest.mark.parametrize(
    "arguments",
    [
        {"policy": broken},
        {"env": BrokenClock()},
        {"disturbance": BrokenNoise()},
        {"success": broken},
        {"metrics": {"m": jxr.Sum(broken)}},
    ],
    ids=lambda arguments: next(iter(arguments)),
)
def test_an_error_in_users_code_is_the_cause_of_ours(arguments):
    with pytest.raises(jxr.InputError, match=r"test_extending\.py, line") as caught:
        jxr.evaluate(**{"env": Clock(), "policy": lambda o: o[:2]} | arguments)
    assert isinstance(caught.value.__cause__, KeyError)
    assert "broken" in [frame.name for frame in traceback.extract_tb(caught.value.__cause__.__traceback__)]
