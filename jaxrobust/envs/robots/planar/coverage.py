"""What the planar step has. A model must lack every feature that is not listed here, a future one too."""

from collections.abc import Iterator

import mujoco
import numpy as np

from jaxrobust.envs.robots.model import Model

_MOST_JOINTS, _MOST_CONTACTS = 12, 24  # More take longer to compile than MuJoCo would to run.
_ROUNDING = 1e-12

# These are read by the step, checked below, or harmless. Others must have MuJoCo's defaults.
_OPTIONS = """
    timestep gravity integrator solver iterations tolerance ls_iterations ls_tolerance jacobian magnetic
    disableflags enableflags fricmix solmix ccd_iterations ccd_tolerance sdf_initpoints sdf_iterations
"""
# The same for counts and arrays, where the others must be 0.
_COUNTS = """
    nq nv nu nout nactuator nbody njnt ngeom npair nexclude ntree nM nB nC nD nJmom nbvh nbvhstatic nkey
    nsite ncam nlight nmat ntex ntexdata nsensor nsensordata nnumeric nnumericdata ntext ntextdata ntuple
    ntupledata nnames nnames_map npaths narena nbuffer njmax nconmax nuserdata nuser_body nuser_jnt
    nuser_geom nuser_site nuser_cam nuser_actuator nuser_sensor nmesh nmeshvert nmeshnormal nmeshtexcoord
    nmeshface nmeshgraph nmeshpoly nmeshpolyvert nmeshpolymap nmeshdegmax nmeshhullblk nmeshhullvert
    npolygonmax
"""
_ARRAYS = {
    "body": """
        parentid rootid weldid mocapid jntnum jntadr dofnum dofadr treeid geomnum geomadr simple sameframe
        pos quat ipos iquat mass subtreemass inertia invweight0 margin user plugin contype conaffinity
        bvhadr bvhnum
    """,
    "jnt": """
        type qposadr dofadr bodyid group limited solref solimp pos axis stiffness range margin user
        actuatorid plasticadr
    """,
    "dof": """
        bodyid jntid parentid treeid Madr simplenum solref solimp armature damping invweight0 M0 length
    """,
    "geom": """
        type contype conaffinity condim bodyid dataid matid group priority plugin sameframe solref solimp
        size aabb rbound pos quat friction margin gap user rgba castshadow
    """,
    "pair": """
        dim geom1 geom2 signature solref solimp margin gap friction
    """,
    "actuator": """
        trnid actadr historyadr plugin group ctrllimited ctrlrange forcelimited forcerange gainprm dynprm
        biasprm gear acc0 length0 lengthrange user ctrladr ctrlnum outadr outnum
    """,
}


def missing_features(model: Model) -> Iterator[str]:
    """What the model has and the planar step lacks."""
    mj, opt, defaults = model.mj, model.mj.opt, mujoco.MjOption()
    for name in dir(opt):
        if (
            name[0] != "_"
            and name not in _OPTIONS.split()
            and np.any(getattr(opt, name) != getattr(defaults, name))
        ):
            yield f"the option {name}"
    for name in dir(mj):
        kind, _, field = name.partition("_")
        if kind in _ARRAYS and field and field not in _ARRAYS[kind].split() and np.any(getattr(mj, name)):
            yield name
        if (
            name[0] == "n"
            and name not in _COUNTS.split()
            and isinstance(getattr(mj, name), int)
            and getattr(mj, name)
        ):
            yield name
    off, on = mujoco.mjtDisableBit, mujoco.mjtEnableBit
    harmless = (
        off.mjDSBL_WARMSTART
        | off.mjDSBL_FILTERPARENT
        | off.mjDSBL_SENSOR
        | off.mjDSBL_MIDPHASE
        | off.mjDSBL_ISLAND
    )
    if opt.disableflags & ~int(harmless) or opt.enableflags & ~int(on.mjENBL_ENERGY):
        yield "a flag"
    if opt.integrator not in (mujoco.mjtIntegrator.mjINT_EULER, mujoco.mjtIntegrator.mjINT_RK4):
        yield "an implicit integrator"
    converges = opt.iterations >= 20 and opt.ls_iterations >= 20 and opt.tolerance <= 1e-6
    if opt.solver != mujoco.mjtSolver.mjSOL_NEWTON or not converges:
        yield "a solver that may stop before it has converged"
    if mj.nv > _MOST_JOINTS or len(model.contacts["geom"]) > _MOST_CONTACTS:
        yield f"more than {_MOST_JOINTS} joints or {_MOST_CONTACTS} pairs of geoms"
    data = mujoco.MjData(mj)
    mujoco.mj_kinematics(mj, data)
    yield from _of_joints(mj, data)
    yield from _of_contacts(model, data)


def _of_joints(mj: mujoco.MjModel, data: mujoco.MjData) -> Iterator[str]:
    kinds = [mujoco.mjtJoint.mjJNT_SLIDE.value] * 2 + [mujoco.mjtJoint.mjJNT_HINGE.value] * (mj.njnt - 2)
    if (
        mj.jnt_type.tolist() != kinds
        or mj.jnt_bodyid[:3].tolist() != [1] * 3
        or (mj.body_rootid[1:] != 1).any()
    ):
        yield "a root other than two slides and a hinge, or joints other than hinges"
    elif not (_equal(data.xaxis[:2], [[1, 0, 0], [0, 0, 1]]) and _equal(data.xaxis[2:, ::2], 0)):
        yield "a joint that leaves the vertical plane"
    elif (mj.body_jntnum[2:] > 1).any():
        yield "several joints on one body"
    limited = mj.jnt_limited.astype(bool)
    if limited[:1].any() or (np.diff(mj.jnt_range)[:, 0] <= 2 * mj.jnt_margin)[limited].any():
        yield "a limit on the track, or two limits that act at once"
    if not _is_simply_soft(mj.jnt_solref[limited], mj.jnt_solimp[limited]):
        yield "an unusual solref or solimp"


def _of_contacts(model: Model, data: mujoco.MjData) -> Iterator[str]:
    mj, contacts, shapes = model.mj, model.contacts, mujoco.mjtGeom
    for geom in np.unique(contacts["geom"]):
        kind, axis = shapes(mj.geom_type[geom]), data.geom_xmat[geom, 2::3]
        if mj.geom_bodyid[geom] == 0:
            if kind != shapes.mjGEOM_PLANE or not _equal(axis, [0, 0, 1]):
                yield "ground other than a level plane"
        elif kind not in (shapes.mjGEOM_SPHERE, shapes.mjGEOM_CAPSULE):
            yield "geoms other than capsules and spheres"
        elif not _equal(data.geom_xpos[geom, 1], data.xpos[1, 1]) or (
            kind == shapes.mjGEOM_CAPSULE and not _equal(axis[1], 0)
        ):
            yield "a geom outside the plane"
    if (contacts["dim"] > 3).any() or (contacts["friction"][:, 0] != contacts["friction"][:, 1]).any():
        yield "torsional, rolling or anisotropic friction"
    if not _is_simply_soft(contacts["solref"], contacts["solimp"]):
        yield "an unusual solref or solimp"


def _is_simply_soft(solref: np.ndarray, solimp: np.ndarray) -> bool:
    one_form = (solref > 0).all(1) | (solref <= 0).all(1)
    return bool(one_form.all() and np.isin(solimp[:, 4], (1, 2)).all() and (solimp[:, 2] > 0).all())


def _equal(first: object, second: object) -> bool:
    return np.allclose(first, second, rtol=0, atol=_ROUNDING)  # type: ignore[arg-type]
