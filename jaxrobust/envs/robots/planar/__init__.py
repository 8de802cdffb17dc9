"""MuJoCo's dynamics for a robot that moves in a vertical plane, as elementwise arithmetic across lanes.

coverage   the features that it has, which a model must keep to
linkage    the model's geometry in that plane
contacts   where the robot touches, and how softly
dynamics   the equations of motion, the solver and the integrators
simulator  those on many lanes, and the comparison with MuJoCo before first use
"""

from jaxrobust.envs.robots.planar.simulator import Planar, SharedPlanar, why_not

__all__ = ["Planar", "SharedPlanar", "why_not"]
