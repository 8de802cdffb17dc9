"""Seeded property tests: the engine against a plain loop, and readers against damaged input."""

import contextlib
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import damaged, seeded
from toys import Clock

import jaxrobust as jxr
from jaxrobust.core.documents import parse_yaml, to_yaml
from jaxrobust.core.draws import Draws, root_of
from jaxrobust.engine.tiling import Tiling

AGENT = Path(__file__).parents[1] / "envs/cartpole/ppo.zip"


@jax.jit
def draws_of(seed, episodes, steps):
    def one(episode):
        root = root_of(jax.random.key(seed))
        noise = jax.vmap(lambda step: Draws(root, episode, step).normal("ActionNoise.action.1", (2,))[0])(
            steps
        )
        return jax.random.uniform(Draws(root, episode).key("reset")), noise

    return jax.vmap(one)(episodes)


@pytest.mark.slow
@seeded(40)
@given(
    seed=st.integers(0, 2**31 - 1),
    episodes=st.integers(1, 200),
    horizon=st.integers(1, 30),
    ends_at=st.integers(1, 35),
    faults=st.lists(st.tuples(st.integers(0, 4), st.sampled_from([0, 0.5, 2])), min_size=1, max_size=4),
    start=st.integers(0, 29),
    shape=st.sampled_from([Tiling(16, 64), Tiling(128, 256, together=2), Tiling(12, 24, True, together=3)]),
)
def test_the_engine_matches_a_plain_loop(laid_out, seed, episodes, horizon, ends_at, faults, start, shape):
    laid_out(shape)
    horizon, start = horizon + 1, start % horizon
    conditions = [jxr.chain(jxr.ObservationDelay(d), jxr.ActionNoise(std, start=start)) for d, std in faults]
    options = {"episodes": episodes, "seed": seed, "horizon": horizon}
    params = {"ends_at": ends_at, "end_spread": 8.0}
    table = jxr.evaluate(Clock(), lambda o: o[:2] * o[1], conditions, params=params, **options).episodes
    lucks, noises = jax.device_get(draws_of(seed, jnp.arange(200), jnp.arange(31)))
    expected = []
    for delay, std in [(0, 0), *faults]:
        for luck, noise in zip(lucks[:episodes], noises, strict=False):
            total, ending = 0.0, "truncated"
            for step in range(horizon):
                total += max(step - delay, 0) * luck + (std * noise[step] if step >= start else 0)
                if step + 1 >= ends_at + 8 * luck:
                    ending = "terminated"
                    break
            expected.append((total, step + 1, ending))
    totals, lengths, endings = zip(*expected, strict=True)
    assert (tuple(table.length), tuple(table.ending)) == (lengths, endings)
    np.testing.assert_allclose(table.episode_return, totals, atol=1e-3)


TEXT = st.text(st.characters(codec="utf-8"), max_size=12)
DATA = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**15), 10**15) | st.floats(allow_nan=False) | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=12,
)


@pytest.mark.slow
@seeded(300)
@given(st.dictionaries(TEXT, DATA, max_size=4))
def test_yaml_reads_back_what_it_wrote(data):
    assert parse_yaml(to_yaml(data)) == data


SCENARIO = b"""gravity: ${uniform: 8.8, 9.8}
surface: ${categorical: [wood, ice], [0.5, 0.5]}
robot: &robot {mass: "${truncated_gaussian: 1, 0.1, 0.5, 1.5}", load: "${uniform: 0, ${.mass}}"}
twin: *robot
place: ${gaussian_2d: [0, 1e-3], [1, 2]}
"""


@pytest.mark.slow
@seeded(600)
@given(damaged(SCENARIO))
def test_a_damaged_scenario_is_read_or_refused(tmp_path, content):
    (tmp_path / "s.yaml").write_bytes(content)
    with contextlib.suppress(jxr.InputError):
        scenario = jxr.Scenario(tmp_path / "s.yaml")
        assert jxr.Scenario(scenario.yaml).template == scenario.template


@pytest.mark.slow
@seeded(100)
@given(damaged(AGENT.read_bytes()))
def test_a_damaged_checkpoint_is_refused_or_acts_as_before(tmp_path, content):
    (tmp_path / "agent.zip").write_bytes(content)
    with contextlib.suppress(jxr.InputError):
        loaded = jxr.load_policy(tmp_path / "agent.zip")
        np.testing.assert_equal(jax.device_get(loaded.params), jax.device_get(jxr.load_policy(AGENT).params))


@pytest.mark.slow
@seeded(15)
@given(
    names=st.lists(TEXT, min_size=1, max_size=2, unique=True),
    episodes=st.integers(1, 30),
    record=st.integers(0, 1),
)
def test_results_load_as_saved(tmp_path, names, episodes, record):
    policies = dict.fromkeys(names, lambda o: o[:2])
    result = jxr.evaluate(Clock(), policies, jxr.ActionNoise([1, 2]), episodes=episodes, record=record)
    loaded = jxr.load(result.save(tmp_path, overwrite=True))
    for name, table in result.tables.items():
        pd.testing.assert_frame_equal(loaded.tables[name], table, check_exact=True)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    result = jxr.evaluate(Clock(), lambda o: o[:2], jxr.ActionNoise([1, 2]), episodes=5)
    return result, result.save(tmp_path_factory.mktemp("saved"))


@pytest.mark.slow
@seeded(200)
@given(st.data())
def test_a_damaged_result_is_refused_or_has_its_numbers(saved, tmp_path, data):
    result, folder = saved
    copy = Path(shutil.copytree(folder, tmp_path, dirs_exist_ok=True))
    file = data.draw(st.sampled_from(sorted([copy / "result.json", *copy.rglob("*.parquet")])))
    file.write_bytes(data.draw(damaged(file.read_bytes())))
    with contextlib.suppress(jxr.InputError):
        loaded = jxr.load(copy)
        np.testing.assert_array_equal(loaded.episodes.episode_return, result.episodes.episode_return)
        np.testing.assert_array_equal(loaded.summary.mean_return, result.summary.mean_return)
