import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

import jaxrobust as jxr
from jaxrobust.core.errors import InputError
from jaxrobust.envs.olfactory import Olfactory, turbulent_plume, windy_plume

DATA = Path(__file__).parent / "data"
PLUME = np.load(DATA / "olfactory-plume.npz")["frames"]
KEY = jax.random.key(0)
NORTH, EAST, SOUTH, WEST, UP, DOWN = range(6)
SMALL = np.random.default_rng(0).random((5, 4, 6))


def walk(env, start, actions):
    """Each step's (observation, position, reward, terminated, truncated)."""
    params = env.default_params
    state = jax.jit(env.reset_env)(KEY, params)[1].replace(**dict(zip(env.start_fields, start, strict=True)))
    steps, step = [], jax.jit(env.step_env)
    for action in actions:
        observation, state, reward, terminated, _ = step(KEY, state, action, params)
        ends = bool(terminated), bool(env.is_truncated(state, params))
        steps.append((observation.tolist(), tuple(map(int, state.position)), float(reward), *ends))
    return steps


@pytest.mark.parametrize("name", ["olfactory", "olfactory-edges"])
def test_geometry_readings_and_starts_match_olfactory_navigation(name):
    reference = json.loads((DATA / f"{name}.json").read_text())
    nominal = Olfactory(PLUME, **reference["config"])
    assert np.column_stack([*nominal.starts()[0].values()]).tolist() == reference["starts"]
    variants = [(nominal, reference["nominal"])]
    variants += [(nominal.multiplied(each["multiplier"]), each) for each in reference["multiplied"]]
    variants += [(nominal.scaled(each["scale"]), each) for each in reference["scaled"]]
    for env, expected in variants:
        assert list(env.shape) == expected["shape"]
        assert env.data_bounds.tolist() == expected["data_bounds"]
        assert env.source_position.tolist() == expected["source_position"]
        assert env.source_radius == pytest.approx(expected["source_radius"])
        y, x, t, concentration = np.transpose(expected["samples"])
        np.testing.assert_allclose(env.concentration(y, x, t), concentration, rtol=1e-4)


@pytest.mark.slow
def test_every_step_reads_the_level_of_its_cell_layer_and_frame():
    data = np.random.default_rng(1).random((2, 7, 3, 4, 5))
    thresholds = [0.2, 0.4, 0.6, 0.8]
    env = Olfactory(
        data,
        (0, 0, 0),
        layers=["ground", "air"],
        margins=1,
        thresholds=thresholds,
        time_shift=5,
        moves=[(0, 0, 0)],
    )
    params, state = env.default_params, env.reset(KEY)[1]
    padded = np.pad(data, [(0, 0), (0, 0), (1, 1), (1, 1), (1, 1)])

    def read(layer, time, z, y, x):
        return env.step_env(KEY, state.replace(time=time, z=z, y=y, x=x), layer, params)[0]

    levels = jax.jit(jax.vmap(read))(*np.indices(padded.shape).reshape(5, -1)).reshape(padded.shape)
    expected = np.digitize(padded, thresholds)
    np.testing.assert_array_equal(levels, np.roll(expected, -5, axis=1))
    np.testing.assert_allclose(env.level_shares(), np.moveaxis(np.eye(5)[expected].mean(axis=1), -1, 1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_value_equal_to_the_threshold_is_in_the_upper_level(dtype):
    data = np.array([[[0, 0.7, np.nextafter(dtype(0.7), dtype(0))]]], dtype)
    assert Olfactory(data, (0, 0), thresholds=0.7).odor_share().tolist() == [[0, 1, 0]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("boundary", "path"),
    [
        ("stop", [(0, 5), (0, 5)]),
        ("wrap", [(3, 5), (3, 0)]),
        ("wrap_vertical", [(3, 5), (3, 5)]),
        ("wrap_horizontal", [(0, 5), (0, 0)]),
    ],
)
def test_boundaries(boundary, path):
    env = Olfactory(SMALL, (2, 2), boundary_condition=boundary)
    assert [step[1] for step in walk(env, (0, 5), [NORTH, EAST])] == path


@pytest.mark.slow
def test_three_dimensions_add_up_and_down_and_space_aware_adds_the_position():
    env = Olfactory(np.ones((1, 3, 4, 5)), (0, 0, 0), space_aware=True)
    seen = [step[0] for step in walk(env, (1, 2, 3), [UP, NORTH, DOWN, WEST])]
    assert seen == [[1, 2, 2, 3], [1, 2, 1, 3], [1, 1, 1, 3], [1, 1, 1, 2]]
    assert env.observation_space().contains(jnp.array([1, 2, 3, 4]))
    assert env.reset(KEY)[0][0] == 0


@pytest.mark.slow
def test_the_source_rewards_and_terminates_within_a_euclidean_radius():
    steps = walk(Olfactory(SMALL, (0, 0), source_radius=2**0.5), (1, 3), [WEST, WEST])
    assert [step[2:] for step in steps] == [(0, False, False), (1, True, False)]


@pytest.mark.slow
def test_without_a_time_loop_the_episode_ends_with_the_data():
    env = Olfactory(SMALL, (0, 0), time_loop=False, time_shift=2)
    assert [step[4] for step in walk(env, (3, 5), [EAST] * 3)] == [False, False, True]
    assert jxr.all_starts(env, lambda _: SOUTH).episodes["length"].max() == 3


@pytest.mark.slow
def test_time_shift_is_a_swept_axis():
    env = Olfactory(PLUME, (7, 0), margins=4)
    agent = jxr.agents.cast_and_surge(env)
    swept = jxr.all_starts(env, agent, jxr.sweep(jxr.ParameterChange, time_shift=[40]), horizon=200).episodes
    shifted = jxr.all_starts(env.variant(time_shift=40), agent, horizon=200).episodes
    baseline, changed = swept["length"].to_numpy().reshape(2, -1)
    assert (changed == shifted["length"]).all()
    assert (changed != baseline).any()


@pytest.mark.slow
def test_per_episode_figures():
    env = Olfactory(np.zeros((1, 5, 9)), (0, 0), moves=[(-1, -1)], distance_metric="L2")
    episodes = jxr.all_starts(env, lambda _: 0, starts={"y": [3, 4], "x": [4, 8]}, horizon=5).episodes
    assert episodes["success"].tolist() == [True, False]
    np.testing.assert_allclose(episodes["optimal_steps_count"], [4, 80**0.5 - 1], rtol=1e-6)
    np.testing.assert_allclose(episodes["extra_steps"], [-1, 6 - 80**0.5], rtol=1e-6)
    np.testing.assert_allclose(episodes["t_min_over_t"], [4 / 3, 0], rtol=1e-6)
    np.testing.assert_allclose(episodes["discounted_rewards"], [0.99**3, 0], rtol=1e-6)


def test_start_zones():
    data = np.zeros((4, 2, 3))
    data[0, 0, :], data[:, 1, 1], data[:, 1, 2] = 1, 1, 0.5
    env = Olfactory(data, (0, 0), source_radius=0, margins=[[0, 1], [1, 0]], thresholds=0.5)
    expected = {
        "data_zone": [[0, 0, 1, 1], [0, 1, 1, 1], [0, 0, 0, 0]],
        "odor_present": [[0, 0, 1, 1], [0, 0, 1, 0], [0, 0, 0, 0]],
        ((0, 3), (0, 2)): [[1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 0, 0]],
        ((0, 9, 0, 0), (3, 0, 0, 0), (0, 0, 0, 1)): [[0, 0, 0, 0], [3, 0, 0, 0], [0, 0, 0, 1]],
    }
    for zone, weights in expected.items():
        np.testing.assert_allclose(env.variant(start_zone=zone).start_map(), weights / np.sum(weights), 1e-6)
    assert np.count_nonzero(env.variant(start_zone="odor_present", odor_present_threshold=0).start_map()) == 4


@pytest.mark.slow
def test_resets_follow_the_start_probabilities():
    weights = np.zeros((30, 40))
    weights[5:25, 10:], weights[29, 39] = 1, 200
    env = Olfactory(np.zeros((1, 30, 40)), (0, 0), start_zone=weights)
    _, states = jax.vmap(env.reset)(jax.random.split(KEY, 4000))
    assert weights[states.y, states.x].all()
    assert np.mean(states.y == 29) == pytest.approx(0.25, abs=0.03)


def test_a_box_or_an_array_of_starts_is_scaled_with_the_grid():
    box = Olfactory(np.zeros((1, 10, 10)), (0, 0), start_zone=[[4, 6], [7, 8]])
    array = box.variant(start_zone=box.start_map())
    for env in (box, array):
        np.testing.assert_allclose(env.scaled(2).start_map(), np.kron(box.start_map(), np.ones((2, 2))) / 4)
        assert np.argwhere(env.scaled(0.5).start_map()).tolist() == [[2, 3]]


@pytest.mark.parametrize("method", ["Linear", "Nearest", "Cubic"])
def test_resizing_matches_scipy(method):
    env = Olfactory(SMALL, (3, 4), shape=(9, 6), margins=1, interpolation_method=method)
    points = np.meshgrid(np.linspace(0, 3, 7), np.linspace(0, 5, 4), indexing="ij")
    expected = RegularGridInterpolator((range(4), range(6)), SMALL[2], method.lower())(tuple(points))
    np.testing.assert_allclose(env.frame(2), np.pad(expected, 1), atol=1e-4 if method == "Cubic" else 1e-12)
    assert env.source_position.tolist() == [1 + 5, 1 + 2]


def test_the_built_in_plume():
    env, _ = jxr.make("Olfactory-v0")
    assert (env.shape, env.data_bounds.tolist()) == ((55, 247), [[14, 41], [62, 185]])
    np.testing.assert_array_equal(turbulent_plume.__wrapped__(), turbulent_plume())
    near, middle, far = env.odor_share()[27, [64, 122, 184]]
    assert 0.9 > near > middle > far > 0.01
    crosswind = turbulent_plume()[:, :, 100]
    assert np.std(crosswind @ np.arange(27) / crosswind.sum(axis=1)) > 2
    fitting = [env.fits(m) for m in [(2, 1.4), (2.2, 1), (1, 1.6), (0.01, 1)]]
    assert fitting == [True, False, False, False]


@pytest.mark.slow
def test_the_windy_plume_has_the_published_values_and_hits_are_drawn():
    chances = windy_plume((9, 15), (4, 2))
    np.testing.assert_allclose(chances[[4, 5, 7], [3, 2, 12]], [0.915170, 0.596507, 0.125637], atol=1e-6)
    env = Olfactory(hit_probabilities=chances, data_source_position=(4, 2), margins=1)
    state = env.reset(KEY)[1].replace(y=8, x=12)
    hits = jax.vmap(lambda key: env.step_env(key, state, EAST, env.default_params)[0])
    assert hits(jax.random.split(KEY, 20_000)).mean() == pytest.approx(0.125637, abs=0.01)
    np.testing.assert_allclose(env.odor_share(), np.pad(chances, 1), atol=1e-7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": np.where(SMALL > 0.9, np.nan, SMALL)}, "NaN"),
        ({"data": SMALL[0]}, "rank 2"),
        ({"data": SMALL[:0]}, r"shape \(0, 4, 6\)"),
        ({"data": SMALL.astype(complex)}, "real numbers"),
        ({"data": [[[1, 2], [3]]]}, "regular array"),
        ({"data": SMALL[None]}, "each of the 3 axes"),
        ({"data_source_position": (4, 0)}, "outside the grid"),
        ({"data_source_position": None}, "needs data_source_position"),
        ({"data_source_position": (0.5, 1)}, "whole numbers"),
        ({"margins": -1}, "margins"),
        ({"margins": "wide"}, "margins"),
        ({"multiplier": (1, 2)}, "does not fit"),
        ({"multiplier": 1e300}, "does not fit"),
        ({"shape": (4, 4), "margins": 2}, "no room"),
        ({"scale": 1e5}, "more than"),
        ({"boundary_condition": "warp"}, "Did you mean 'wrap'"),
        ({"thresholds": [1, 1]}, "different numbers"),
        ({"thresholds": 0}, "above 0"),
        ({"moves": [(0, 1, 0)]}, "2 numbers each"),
        ({"layers": ["ground"]}, "each of the 5 layers"),
        ({"start_zone": [[0, 9], [0, 2]]}, "leaves the grid"),
        ({"start_zone": np.ones((3, 3))}, "must be a box"),
        ({"source_radius": 50}, "no cell to start from"),
        ({"time_loop": False, "time_shift": 5}, "time_shift must be at most 4"),
        ({"space_aware": "no"}, "true or false"),
        ({"hit_probabilities": SMALL[0]}, "cannot go with data"),
        ({"data": None, "hit_probabilities": SMALL[0] * 2}, r"lie in \[0, 1\]"),
    ],
)
def test_bad_arguments_are_refused_by_name(arguments, message):
    with pytest.raises(InputError, match=message):
        Olfactory(**{"data": SMALL, "data_source_position": (1, 1), **arguments})


@pytest.mark.parametrize(
    ("starts", "message"),
    [({"y": [4], "x": [0]}, "outside"), ({"y": [1], "x": [2]}, "at the source"), ({"y": [3]}, "fields")],
)
def test_bad_starts_are_refused(starts, message):
    with pytest.raises(InputError, match=message):
        Olfactory(SMALL, (1, 1)).check_starts(starts)
