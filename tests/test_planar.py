"""The planar step against MuJoCo's own, with its solver run to the last digit."""

import copy

import jax
import numpy as np
import pytest

import jaxrobust as jxr

mujoco = pytest.importorskip("mujoco")

from plain_mujoco import make, playing  # noqa: E402

from jaxrobust.envs.robots import planar  # noqa: E402
from jaxrobust.envs.robots.model import Model  # noqa: E402
from jaxrobust.envs.robots.planar import lanes, simulator  # noqa: E402
from jaxrobust.envs.robots.quiet import quiet  # noqa: E402

pytestmark = pytest.mark.slow
AGENTS = {"Hopper": "trpo", "Walker2d": "trpo", "HalfCheetah": "sac"}


@quiet
def played(mj, substeps, count, act, generator):
    """Steps of episodes that go on after a fall, each with other masses, friction and forces."""
    rows = []
    while len(rows) < count:
        model, wild, noise = copy.copy(mj), generator.random() < 0.7, generator.choice([0, 0.3, 10])
        model.opt.tolerance, model.opt.ls_tolerance, model.opt.iterations = 0, 1e-9, 30
        model.body_mass[1:] *= 10 ** (wild * generator.uniform(-1, 1, mj.nbody - 1))
        model.geom_friction[:, 0] *= 10 ** (wild * generator.uniform(-1, 1))
        mujoco.mj_setConst(model, data := mujoco.MjData(model))
        mujoco.mj_resetData(model, data)
        data.qpos += generator.normal(0, 0.01 + 0.05 * wild, mj.nq)
        data.xfrc_applied[1:] = generator.normal(
            0, 3 * wild * 10 ** generator.uniform(-1, 1), (mj.nbody - 1, 6)
        )
        arrays = copy.deepcopy(Model(model).arrays | {"xfrc_applied": data.xfrc_applied})
        for _ in range(250):
            data.ctrl = act(data) + noise * generator.normal(size=mj.nu)
            before = np.r_[data.qpos, data.qvel, data.qacc_warmstart]
            mujoco.mj_step(model, data, substeps)
            if abs(data.qvel).max() > 200 or data.warning.number.any():
                break
            touches = data.contact.geom.min(1, initial=mj.ngeom)
            met = (touches == 0).any(), (touches > 0).any(), data.nl > 0
            rows.append((before, data.ctrl.copy(), np.r_[data.qpos, data.qvel], met, *arrays.values()))
    return [np.array(column) for column in zip(*rows[:count], strict=True)]


def errors(mj, substeps, steps, x64):
    """Of the planar step alone, on each step, and whether it would have left that step to MuJoCo."""
    before, control, after, _, *arrays = steps
    with jax.enable_x64(x64):
        model = Model(mj)
        stepper = lanes.Lanes(model, substeps)
        rows = stepper.pack(
            jax.numpy.asarray(before),
            control,
            jax.device_put(dict(zip(model.arrays, arrays, strict=True))),
            len(before),
        )
        moved = np.array(jax.jit(stepper.advance, static_argnums=1)(rows, True), float)
    moved[:, 0] += before[:, 0]
    return abs(moved[:, : 2 * mj.nv] - after).max(1), moved[:, -1] > 0


@pytest.mark.parametrize("robot", AGENTS)
def test_a_step_is_mujocos(shared, robot):
    env = make(f"{robot}-v5").unwrapped
    policy = jax.jit(jxr.load_policy(shared / f"checkpoints/{AGENTS[robot]}-{robot}-v3").__call__)

    def act(data):
        return np.asarray(
            policy(np.r_[data.qpos[1:], data.qvel.clip(-10, 10) if robot != "HalfCheetah" else data.qvel])
        )

    steps = played(env.model, env.frame_skip, 100_000, act, np.random.default_rng(0))
    floor, itself, limits = steps[3].mean(0)
    assert floor > 0.3 and limits > 0.1 and (itself > 0.002 or robot != "Hopper")
    (exact, left), (single, _) = (errors(env.model, env.frame_skip, steps, x64) for x64 in (True, False))
    print(
        f"float64 {exact[~left].max():.1e}, left to MuJoCo {left.sum()}, "
        f"float32 {np.quantile(single, [0.5, 0.99, 0.999, 1])}"
    )
    assert exact[~left].max() < 1e-8 and left.mean() < 0.01
    assert np.median(single) < 1e-4 and np.quantile(single, 0.99) < 1e-2


@pytest.mark.parametrize("robot", AGENTS)
@pytest.mark.long
def test_a_map_over_mass_and_friction_is_mujocos(shared, robot):
    policy = jxr.load_policy(shared / f"checkpoints/{AGENTS[robot]}-{robot}-v3")
    cells = jxr.grid(jxr.ParameterScale, mass=[0.5, 0.75, 1, 1.5, 2], friction=[0.3, 0.6, 1, 1.5, 2])
    ours, theirs = (
        jxr.evaluate(jxr.make(f"{robot}-v5", physics=name)[0], policy, cells, episodes=32, baseline=False)
        .episodes["episode_return"]
        .to_numpy()
        .reshape(25, -1)
        for name in ("planar", "mujoco")
    )
    # In combined standard errors. The starts are the same, so chance allows less than this.
    gaps = abs(ours.mean(1) - theirs.mean(1)) / np.sqrt((ours.var(1, ddof=1) + theirs.var(1, ddof=1)) / 32)
    print(f"greatest gap {gaps.max():.2f}")
    assert gaps.max() < 3.5


def generated(generator):
    """A tree of capsules and spheres with random joints, softness and motors."""
    pick, between, joints = generator.choice, generator.uniform, []

    def softness(suffix=""):
        solref = pick(
            [f"{between(0.005, 0.05)} {between(0.5, 1.5)}", f"{-between(500, 3000)} {-between(20, 80)}"]
        )
        solimp = f"{between(0, 0.9)} {between(0.9, 0.97)} {between(0.001, 0.05)} {between(0.2, 0.8)} "
        solimp += f"{pick([1, 2]) if suffix else 2}"
        return f'solref{suffix}="{solref}" solimp{suffix}="{solimp}" margin="{pick([0, 0.004])}"'

    def body(depth):
        x, z = between(-0.3, 0.3, 2)
        shape = pick(
            [f'type="capsule" fromto="0 0 0 {x} 0 {z}"', f'type="sphere" pos="{x} 0 {z}"'], p=[0.75, 0.25]
        )
        text = f'<geom {shape} size="{between(0.03, 0.07)}" condim="{pick([1, 3])}" '
        text += f'friction="{between(0.2, 2)}" {softness()}/>'
        if depth == 0 or generator.random() < 0.85:
            joints.append(f"j{len(joints)}")
            limit = f'range="{between(-120, -10)} {between(10, 120)}" {softness("limit")}' * (
                generator.random() < 0.7
            )
            text += (
                f'<joint name="{joints[-1]}" axis="0 {pick([-1, 1])} 0" '
                f'pos="{between(-0.05, 0.05)} 0 0" ref="{pick([0, 5])}" '
                f'springref="{between(-20, 20)}" stiffness="{pick([0, 5])}" '
                f'damping="{between(0, 1)}" armature="{between(0.01, 0.2)}" {limit}/>'
            )
        for _ in range(pick([1, 2]) if depth < 2 else 0):
            text += f'<body pos="{x} 0 {z}" euler="0 {between(-180, 180)} 0">{body(depth + 1)}</body>'
        return text

    tree = body(0)
    motors = "".join(
        f'<motor joint="{name}" gear="{between(-8, 8)}" ctrlrange="-1 1" forcerange="-0.8 0.9"/>'
        for name in joints
    )
    return f"""<mujoco><option timestep="0.003" integrator="{pick(["Euler", "RK4"])}"
        gravity="{between(-1, 1)} 0.5 -9"/>
      <worldbody><geom type="plane" size="5 5 1" pos="0 0 {between(-0.1, 0.1)}"/><body pos="0.2 0 0.8">
        <joint type="slide" axis="1 0 0" damping="{pick([0, 1])}" stiffness="{pick([0, 3])}"/>
        <joint type="slide" axis="0 0 1" armature="{pick([0, 0.5])}" ref="{pick([0, 0.8])}"/>{tree}
      </body></worldbody><actuator>{motors}</actuator></mujoco>"""


@pytest.mark.parametrize("seed", range(6))
def test_generated_models_step_as_in_mujoco(seed):
    generator = np.random.default_rng(seed)
    mj = mujoco.MjModel.from_xml_string(generated(generator))
    assert list(planar.coverage.missing_features(Model(mj))) == []
    steps = played(mj, 2, 3000, lambda data: 0, generator)
    error, left = errors(mj, 2, steps, x64=True)
    assert steps[3][:, 0].any() and (~left).sum() > 500
    assert error[~left].max() < 1e-8


def edit(name, value, index=...):
    def apply(model):
        if name.startswith("opt."):
            setattr(model.opt, name[4:], value)
        else:
            getattr(model, name)[index] = value

    return apply


@pytest.mark.parametrize(
    "change",
    [
        edit("opt.viscosity", 0.1),
        edit("opt.cone", 1),
        edit("opt.integrator", 3),
        edit("opt.iterations", 1),
        edit("opt.disableflags", int(mujoco.mjtDisableBit.mjDSBL_LIMIT)),
        edit("dof_frictionloss", 1, 4),
        edit("dof_dampingpoly", 1, 4),
        edit("body_gravcomp", 0.5, 1),
        edit("geom_condim", 6, 0),
        edit("geom_type", int(mujoco.mjtGeom.mjGEOM_CYLINDER), 4),
        edit("geom_quat", [0.999, 0, 0.0447, 0], 0),
        edit("jnt_axis", [1, 0, 0], 4),
        edit("actuator_biastype", 1),
    ],
)
def test_any_other_feature_goes_to_mujoco(change):
    env = make("Hopper-v5")
    change(env.unwrapped.model)
    env.unwrapped.model.geom_sameframe[:] = 0
    assert (
        jxr.evaluate.prepare(env, playing(np.zeros((9, 3))), episodes=2).identity()[0]["physics"] == "mujoco"
    )


def test_a_mujoco_that_steps_otherwise_is_noticed(monkeypatch):
    class Other(simulator.MuJoCo):
        def run(self, state, control, *rest):
            return super().run(state, 0.9 * control, *rest)

    monkeypatch.setattr(simulator, "MuJoCo", Other)
    simulator.why_not.cache_clear()
    with pytest.raises(jxr.InputError, match="a trial did not give MuJoCo's steps"):
        jxr.make("Hopper-v5", physics="planar")
    simulator.why_not.cache_clear()


def test_an_episode_does_not_depend_on_its_neighbours():
    policy = playing(np.random.default_rng(0).uniform(-1, 1, (150, 6)))
    heavy, others = (
        jxr.ParameterScale(mass=2, friction=1),
        jxr.grid(jxr.ParameterScale, mass=[0.1, 9], friction=[0.001, 5]),
    )
    alone, among = (
        jxr.evaluate("HalfCheetah-v5", policy, each, episodes=count, horizon=150, baseline=False).episodes
        for each, count in [([heavy], 3), ([heavy, *others], 40)]
    )
    assert alone["episode_return"].tolist() == among["episode_return"][:3].tolist()


def test_what_it_lacks_is_stepped_by_mujoco():
    policy = playing(np.random.default_rng(0).uniform(-1, 1, (30, 6)))
    changes = jxr.sweep(
        jxr.ParameterChange, friction=[0, 0.4, 0.4], viscosity=[0, 3, 0], bthigh_frictionloss=[0, 0, 20]
    )
    ours, theirs = (
        jxr.evaluate(
            jxr.make("HalfCheetah-v5", physics=physics)[0], policy, changes, episodes=4, horizon=10
        ).episodes
        for physics in ("planar", "mujoco")
    )
    np.testing.assert_allclose(ours["episode_return"], theirs["episode_return"], atol=2e-3)
    with pytest.raises(jxr.InputError, match="Only MuJoCo itself adds a fluid"):
        jxr.wrap("HalfCheetah-v5", jxr.ParameterChange(viscosity=3))


def test_the_physics_compiles_once_and_is_then_found_on_disk(monkeypatch, tmp_path):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path)
    traced, advance = [], lanes.Lanes.advance
    monkeypatch.setattr(lanes.Lanes, "advance", lambda *arguments: traced.append(1) or advance(*arguments))
    kinds = [jxr.ActionNoise(0.1), jxr.ObservationDelay(2), jxr.ParameterScale(mass=2)]
    for kind in kinds, [jxr.ActionBias(0.1)]:
        simulator._executable.cache_clear()
        jxr.evaluate("Hopper-v5", playing(np.zeros((9, 3))), kind, episodes=2, horizon=9)
    assert len(traced) == 1
