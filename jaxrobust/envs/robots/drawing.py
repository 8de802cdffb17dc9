"""Pictures of a MuJoCo model, with or without a display."""

import copy
import importlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import mujoco
import numpy as np

from jaxrobust.core.errors import InputError
from jaxrobust.envs.robots.quiet import quiet

_WIDTH, _HEIGHT = 480, 360
_MOST_GEOMS = 10_000


def pictures(
    model: mujoco.MjModel, camera_id: int | None, view: Mapping[str, Any] | None, poses: Iterable[np.ndarray]
) -> Iterator[np.ndarray]:
    """The model at each `qpos`, through Gymnasium's camera. A pose that has diverged repeats the last."""
    model, camera = copy.copy(model), mujoco.MjvCamera()
    model.vis.global_.offwidth, model.vis.global_.offheight = _WIDTH, _HEIGHT
    # In software, shadows, reflections and smooth edges would take nine tenths of the time.
    model.vis.quality.shadowsize = model.vis.quality.offsamples = model.mat_reflectance[:] = 0
    planes = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
    _make_endless(model, planes)
    mujoco.mjv_defaultFreeCamera(model, camera)
    for name, value in (view or {}).items():
        setattr(camera, name, value)
    if camera_id is not None and camera_id >= 0:
        camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, camera_id
    data, scene, window = (
        mujoco.MjData(model),
        mujoco.MjvScene(model, _MOST_GEOMS),
        mujoco.MjrRect(0, 0, _WIDTH, _HEIGHT),
    )
    display = _display()
    with quiet:
        context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
    try:
        for qpos in poses:
            if np.isfinite(qpos).all():
                data.qpos = qpos
            pixels = np.empty((_HEIGHT, _WIDTH, 3), np.uint8)
            display.make_current()
            with quiet:
                mujoco.mj_fwdKinematics(model, data)
                mujoco.mjv_updateScene(
                    model, data, mujoco.MjvOption(), None, camera, mujoco.mjtCatBit.mjCAT_ALL, scene
                )
                mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, context)
                mujoco.mjr_render(window, scene, context)
                mujoco.mjr_readPixels(pixels, None, window, context)
            yield pixels[::-1]
    finally:
        display.make_current()
        context.free()
        display.free()


def _make_endless(model: mujoco.MjModel, planes: np.ndarray) -> None:
    """A good runner leaves the part of the floor that is drawn. Its pattern keeps its size."""
    for geom in np.flatnonzero(planes & (model.geom_size[:, :2] > 0).all(1)):
        if (material := model.geom_matid[geom]) >= 0 and not model.mat_texuniform[material]:
            model.mat_texrepeat[material] /= model.geom_size[geom, :2]
            model.mat_texuniform[material] = True
        model.geom_size[geom, :2] = 0


def _display() -> Any:
    """MuJoCo's choice of OpenGL, unless that needs a screen which this machine lacks."""
    has_screen = sys.platform != "linux" or any(
        os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY")
    )
    try:
        library = (
            mujoco if has_screen or os.environ.get("MUJOCO_GL") else importlib.import_module("mujoco.osmesa")
        )
        display = library.GLContext(_WIDTH, _HEIGHT)
        display.make_current()
    except Exception as error:  # PyOpenGL reports a missing library in many ways.
        raise InputError(
            "MuJoCo found no OpenGL to draw with. With no screen, install OSMesa (apt install libosmesa6), "
            "or set MUJOCO_GL=egl on a GPU."
        ) from error
    return display
