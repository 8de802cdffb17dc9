import json
import warnings

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrobust as jxr
from jaxrobust.envs.registry import resolve

mujoco = pytest.importorskip("mujoco")

from plain_mujoco import FIELDS, assert_same_steps, columns, follow, make, playing, scale  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*out of date")]
ROBOTS = ("Hopper", "Walker2d", "HalfCheetah", "Ant", "Humanoid", "Swimmer")
UP = {"terminate_when_unhealthy": False}
WRENCH = [20.0, 5.0, -10.0, 1.0, 3.0, 2.0]


def random_play(env, steps=100):
    size = resolve(env)[0].action_space(None).shape
    return playing(np.random.default_rng(0).uniform(-1, 1, (steps, *size)).astype(np.float32))


def still(observation):
    return jnp.zeros(3)


def each_episode(result):
    steps = result.trajectories.groupby("condition", observed=True)
    return zip((group for _, group in steps), result.episodes["ending"], strict=True)


@pytest.mark.parametrize(
    ("env_id", "arguments"),
    [
        *(
            (f"{name}-v{v}", {} if name in ("HalfCheetah", "Swimmer") else UP)
            for name in ROBOTS
            for v in (4, 5)
        ),
        ("Hopper-v4", {}),
        ("Walker2d-v5", {"frame_skip": 7, "xml_file": "walker2d.xml", "healthy_z_range": (1.1, 2)}),
        ("Ant-v4", {"use_contact_forces": True, "exclude_current_positions_from_observation": False}),
        ("Humanoid-v5", {"include_cvel_in_observation": False, "contact_cost_weight": 1e-4}),
    ],
    ids=str,
)
def test_steps_are_gymnasiums_with_each_kind_of_parameter_changed(env_id, arguments):
    env, params = jxr.make(env_id, physics="mujoco", **arguments)
    names = [name for name in [*FIELDS, "torso_mass", "friction", "gravity"] if np.any(getattr(params, name))]
    changes = [
        jxr.chain(
            jxr.ParameterScale({name: 1.5 if name == changed else 1 for name in names}),
            jxr.ParameterChange(torso_force=wrench[:3], torso_torque=wrench[3:], start=3, stop=12),
        )
        for changed, wrench in [*((name, [0] * 6) for name in names), (None, WRENCH)]
    ]
    result = jxr.evaluate(env, random_play(env), changes, episodes=1, horizon=100, record=1)
    assert result.settings["physics"] == "mujoco"

    def shove(step, data):
        data.body("torso").xfrc_applied = np.multiply(WRENCH, 3 <= step < 12)

    for name, (steps, ending) in zip([None, *names, "shove"], each_episode(result), strict=True):
        truth = make(env_id, **arguments)
        if name in names:
            scale(truth.unwrapped.model, name, 1.5)
        assert_same_steps(truth, steps, ending, *[shove] * (name == "shove"))


@pytest.mark.parametrize(
    ("env_id", "physics"), [("Hopper-v4", "mjx"), ("Hopper-v5", "auto"), ("HalfCheetah-v4", "auto")]
)
@pytest.mark.long
def test_the_other_simulators_agree_over_a_few_steps(env_id, physics):
    env, _ = jxr.make(env_id, physics=physics)
    change = jxr.chain(
        jxr.ParameterScale(torso_mass=3, friction=0.5, gear=0.7), jxr.ParameterChange(torso_force_z=-40)
    )
    result = jxr.evaluate(env, random_play(env), change, episodes=1, horizon=12, record=1, baseline=False)
    assert result.settings["physics"] == physics.replace("auto", "planar")
    truth = make(env_id)
    for name, factor in {"torso_mass": 3, "friction": 0.5, "gear": 0.7}.items():
        scale(truth.unwrapped.model, name, factor)

    def press(step, data):
        data.body("torso").xfrc_applied[2] = -40

    assert_same_steps(truth, *next(each_episode(result)), press, tolerance=3e-3)


def test_mjx_derives_mujocos_constants_from_the_masses():
    from jaxrobust.envs.robots import mjx

    env, params = jxr.make("Humanoid-v5")
    truth, heavy = make("Humanoid-v5").unwrapped.model, params.replace(torso_mass=3 * params.torso_mass)
    scale(truth, "torso_mass", 3)
    nominal, _ = mjx._put(env.model, False)
    ours = jax.jit(lambda arrays: mjx.edited(nominal, env.model, arrays))(
        {n: getattr(heavy, n) for n in env.model.arrays}
    )
    for name in "body_subtreemass", "body_invweight0", "dof_invweight0", "tendon_invweight0":
        np.testing.assert_allclose(getattr(ours, name), getattr(truth, name), rtol=1e-3, err_msg=name)


@pytest.mark.parametrize("agent", ["trpo-Hopper-v3", "trpo-Walker2d-v3", "sac-HalfCheetah-v3"])
@pytest.mark.parametrize("physics", ["planar", "mujoco"])
def test_published_agents_earn_their_returns(shared, agent, physics):
    expected = json.loads((shared / "checkpoints" / agent / "expected.json").read_text())
    env, _ = jxr.make(expected["env"], physics=physics)

    def condition(row):
        push = row.get("push", {"force": [0, 0, 0], "start": 0, "stop": 1})
        shove = jxr.ParameterChange(torso_force=push["force"], start=push["start"], stop=push["stop"])
        return jxr.chain(jxr.ParameterScale({"torso_mass": 1, "friction": 1} | row.get("scale", {})), shove)

    policy, rows = jxr.load_policy(shared / "checkpoints" / agent, env), expected["returns"]
    episodes = 256 if physics == "planar" else 32
    summary = jxr.evaluate(env, policy, list(map(condition, rows)), episodes=episodes, baseline=False).summary
    errors = np.hypot(summary["std_return"] / episodes**0.5, [row["se"] for row in rows])
    assert (abs(summary["mean_return"] - [row["mean"] for row in rows]) < 4 * errors).all(), summary


def test_an_ant_that_never_met_contact_forces_goes_on_without_them(shared):
    with pytest.warns(UserWarning, match="Ant-v3 is retired, so Ant-v4"):
        env, _ = jxr.saved_environment(shared / "checkpoints/trpo-Ant-v3").make()
    with pytest.warns(UserWarning, match="Channels 27 to 110"):
        policy = jxr.load_policy(shared / "checkpoints/trpo-Ant-v3", env)
    assert jxr.evaluate(env, policy, episodes=8).episodes["episode_return"].median() > 4500


def test_friction_is_that_of_the_contacts():
    _, params = jxr.make("Hopper-v5", physics="mujoco")
    assert params.floor_friction.tolist() == [1, 1, 1, 2]
    assert params.replace(floor_friction=params.floor_friction / 4).foot_geom_friction == 0.5
    assert params.replace(geom_friction=params.geom_friction * 3).foot_geom_friction == 6
    assert params.replace(friction=0.3, foot_geom_friction=0.7).friction.tolist() == pytest.approx(
        [0.3] * 3 + [0.7]
    )


def test_factors_on_a_whole_and_on_its_part_multiply():
    env, params = jxr.make("Swimmer-v5")
    masses = {
        "torso": jxr.Last(lambda step: step.params.body_mass[1]),
        "back": jxr.Last(lambda step: step.params.back_mass),
    }
    change = jxr.ParameterScale(torso_mass=3, mass=2)
    row = jxr.evaluate(env, random_play(env), change, episodes=1, horizon=1, metrics=masses).episodes.iloc[1]
    assert [row["torso"], row["back"]] == pytest.approx([6 * params.torso_mass, 2 * params.back_mass])


@pytest.mark.parametrize(
    ("env_id", "change", "message"),
    [
        ("Hopper-v5", jxr.ParameterChange(gravity=-5), r"Give it as \[x, y, z\]"),
        ("Hopper-v5", jxr.ParameterScale(torso_force=2), "is 0, so a multiple of it has no effect"),
        ("Hopper-v5", jxr.ParameterScale(width=2), "Unknown parameter"),
        ("Swimmer-v5", jxr.ParameterChange(floor_friction=0.5), "no contact with friction"),
        ("Reacher-v5", jxr.ParameterScale(_reward_control_weight=2), "Unknown parameter"),
        ("Reacher-v5", jxr.ParameterScale(frame_skip=2), "Unknown parameter"),
        ("Hopper-v3", None, "retired. Hopper-v4"),
    ],
)
def test_what_cannot_act_is_refused(env_id, change, message):
    with pytest.raises(jxr.InputError, match=message):
        jxr.evaluate(env_id, random_play(env_id), change, episodes=2)


class Slower(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward


def subclassed():
    class Own(type(make("Hopper-v5").unwrapped)):
        pass

    return gymnasium.wrappers.TimeLimit(Own(), 100)


def test_a_subclass_keeps_its_own_parameters_beside_the_physics():
    class Own(type(make("Hopper-v5").unwrapped)):
        gravity, bonus = -9.81, 0.0

        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, self.bonus + self.model.opt.gravity[2] + self.model.body_mass[1], *rest

    change = jxr.ParameterChange(gravity_z=-5, bonus=100)
    result = jxr.evaluate(Own, still, change, params={"torso_mass": 2}, episodes=1, horizon=1)
    assert result.episodes["episode_return"].tolist() == pytest.approx([2 - 9.81, 97])


def patched():
    env = make("Hopper-v5")
    env.unwrapped.control_cost = lambda action: 1.0
    return env


@pytest.mark.parametrize(
    "build", [subclassed, patched, lambda: Slower(make("Hopper-v5")), lambda: "gymnasium:Hopper-v5"]
)
def test_anything_but_a_stock_task_runs_its_own_code(build):
    assert not resolve(build())[0].traces


def test_a_replaced_method_of_the_class_is_noticed(monkeypatch):
    env = make("Hopper-v5")
    assert resolve(env)[0].traces
    monkeypatch.setattr(type(env.unwrapped), "is_healthy", property(lambda self: self.data.qpos[1] > 0.2))
    assert not resolve(env)[0].traces


@pytest.mark.parametrize(("env_id", "tolerance"), [("Swimmer-v5", 1e-5), ("Hopper-v5", 1e-3)])
def test_an_instance_keeps_its_edits_even_with_stale_constants(env_id, tolerance):
    env = make(env_id)
    policy = random_play(env)
    for _ in range(2):
        env.unwrapped.model.body_mass[1:] *= 2
        env.unwrapped._ctrl_cost_weight += 1
        result = jxr.evaluate(env, policy, episodes=1, horizon=20, record=1)
        assert result.settings["env"] == env_id
        assert_same_steps(env, *next(each_episode(result)), tolerance=tolerance)


@pytest.mark.parametrize("env_id", ["Ant-v5", "gymnasium:Ant-v5"])
def test_starts_pushes_and_physics_act_as_in_gymnasium(env_id):
    qpos = np.float32(make("Ant-v5").unwrapped.init_qpos + 0.01)
    change = jxr.chain(
        jxr.ParameterScale(mass=2, floor_friction=0.25, start=4, stop=15),
        jxr.ParameterChange(torso_force_x=8, start=10),
        jxr.StatePush(qpos=np.eye(15)[0], qvel=np.eye(14)[1], start=6, stop=7),
    )
    starts = {"qpos": [qpos], "qvel": [np.zeros(14)]}
    result = jxr.evaluate(
        env_id, random_play(env_id), change, starts=starts, horizon=20, record=1, baseline=False
    )
    steps, truth = result.trajectories, make("Ant-v5")
    inner = truth.unwrapped
    assert columns(steps, "state.qpos")[0].tolist() == qpos.tolist()

    def by_hand(step, data):
        if step in (4, 15):
            scale(inner.model, "mass", 2 if step == 4 else 0.5)
            scale(inner.model, "friction", 0.25 if step == 4 else 4)
        data.body("torso").xfrc_applied[0] = 8 * (step >= 10)
        if step == 6:
            inner.set_state(data.qpos + np.eye(15)[0], data.qvel + np.eye(14)[1])

    answers = follow(truth, steps, by_hand)[1]
    np.testing.assert_allclose(columns(steps, "next_observation"), [each[0] for each in answers], atol=1e-3)
    np.testing.assert_allclose(steps["reward"], [each[1] for each in answers], atol=1e-3)


def test_a_wrapped_instance_gets_its_model_back():
    env = Slower(make("Hopper-v5"))
    model = env.unwrapped.model
    before = {name: x.copy() for name in dir(model) if isinstance(x := getattr(model, name), np.ndarray)}
    summary = jxr.evaluate(
        env, random_play(env), jxr.ParameterScale(mass=3, gravity=2, friction=0.1), episodes=2, horizon=30
    ).summary
    assert summary["difference"][1] != 0
    assert [name for name, values in before.items() if not np.array_equal(getattr(model, name), values)] == []
    assert model.opt.gravity[2] == -9.81


STACK = """<mujoco><option timestep="0.005"/><worldbody>
  <geom name="floor" type="plane" size="9 9 1" friction="1"/>
  <body name="tray" pos="0 0 .05"><joint type="slide" axis="1 0 0"/><joint type="slide" axis="0 0 1"/>
    <geom name="tray" type="box" size="3 1 .05" mass="5" friction="0.8"/></body>
  <body name="cup" pos="0 0 .15">
    <joint name="cup" type="slide" axis="1 0 0"/><joint type="slide" axis="0 0 1"/>
    <geom name="cup" type="box" size=".05 .05 .05" mass="1" friction="0.6"/></body>
</worldbody><actuator><motor joint="cup" gear="6" ctrlrange="-1 1"/></actuator></mujoco>"""


@pytest.mark.parametrize("prefix", ["", "gymnasium:"])
def test_friction_that_no_geoms_give_follows_coulombs_law(tmp_path, prefix):
    """The cup slips on the tray under 6 N, whose own grip on the floor stays."""
    (tmp_path / "stack.xml").write_text(STACK)
    env, _ = jxr.make(f"{prefix}HalfCheetah-v5", xml_file=str(tmp_path / "stack.xml"), reset_noise_scale=0)
    speeds = {
        name: jxr.Last(lambda step, at=at: step.state.qvel[at]) for name, at in {"tray": 0, "cup": 2}.items()
    }
    change = jxr.ParameterScale(cup_friction=0.25)
    rows = jxr.evaluate(env, lambda _: jnp.ones(1), change, episodes=1, horizon=20, metrics=speeds).episodes
    assert rows["cup"].tolist() == pytest.approx([0, (6 - 0.2 * 9.81) * 0.5], abs=0.06)
    assert rows["tray"].tolist() == pytest.approx([0, 0], abs=0.01)


@pytest.mark.parametrize(
    ("env_id", "physics"),
    [("HalfCheetah-v5", "auto"), ("HalfCheetah-v5", "mujoco"), ("gymnasium:HalfCheetah-v5", "auto")],
)
def test_a_simulation_that_diverges_is_invalid_and_leaves_no_log(
    env_id, physics, tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    env, _ = jxr.make(env_id, physics=physics)
    shoves = jxr.sweep(jxr.ParameterChange, torso_force_x=[1e15], start=5, stop=6)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        episodes = jxr.evaluate(env, random_play(env), shoves, episodes=3, horizon=20).episodes
    assert episodes["ending"].tolist() == ["truncated"] * 3 + ["invalid"] * 3
    assert sum("the simulation diverged" in str(each.message) for each in caught) == 1
    assert not list(tmp_path.iterdir())
    assert "WARNING" not in "".join(capfd.readouterr())


def test_rollout_and_wrap_are_pure_jax():
    env, params = jxr.make("Hopper-v5")
    heavy = jxr.ParameterScale(mass=1.5)
    run = jax.jit(lambda key: jxr.rollout(key, env, params, still, heavy, episodes=8).episode_return)
    assert "callback" not in run.lower(jax.random.key(3)).as_text()
    table = jxr.evaluate(env, still, heavy, episodes=8, seed=3, baseline=False).episodes
    np.testing.assert_allclose(run(jax.random.key(3)), table["episode_return"], rtol=1e-3)
    wrapped = jxr.evaluate(jxr.wrap(env, heavy), still, episodes=256).summary.iloc[0]
    plain = jxr.evaluate(env, still, heavy, episodes=256, baseline=False).summary.iloc[0]
    assert (
        wrapped["mean_return_low"] < plain["mean_return_high"]
        and plain["mean_return_low"] < wrapped["mean_return_high"]
    )


@pytest.mark.parametrize("env_id", ["Hopper-v5", "Humanoid-v5"])
def test_a_saved_result_replays_by_itself(env_id, tmp_path):
    result = jxr.evaluate(
        env_id, random_play(env_id), jxr.ActionNoise(0.3), episodes=5, horizon=60, out=tmp_path
    )
    again = jxr.replay(jxr.load(tmp_path), 1, 4)
    assert again.matches and again.episode_return == result.episodes["episode_return"].iloc[-1]


def test_an_audit_covers_the_physics_and_leads_to_a_failing_episode(shared):
    policy = jxr.load_policy(shared / "checkpoints/trpo-Hopper-v3", "Hopper-v5")
    result = jxr.audit(
        "Hopper-v5", policy, episodes=8, horizon=400, include=["friction", "torso_mass", "torso_force_?"]
    )
    rows = result.summary.set_index("disturbance")
    assert rows["status"]["torso_force_y up"] == "no effect"
    assert (
        0 < rows["breaking_point"]["friction down"] < 0.6
        and 0 < rows["breaking_point"]["torso_mass up"] < 0.9
    )
    again = jxr.replay(result, "friction down")
    assert again.matches and again.ending == "terminated"


def test_an_accelerators_studies_keep_mujocos_physics_and_take_one_step_at_a_time(monkeypatch):
    def study(env_id, motors):
        return jxr.evaluate.prepare(env_id, lambda _: jnp.full(motors, 0.3), episodes=4, horizon=20)

    expected = study("Swimmer-v5", 2).run()
    monkeypatch.setenv("JAXROBUST_SHAPE", "accelerator")
    result = study("Swimmer-v5", 2).run()
    assert result.settings["physics"] == "mujoco"
    np.testing.assert_array_equal(result.episodes["episode_return"], expected.episodes["episode_return"])
    assert study("Hopper-v5", 3).jobs[0].tiling.stride == 1  # A replay would pay for every step of a stride.
