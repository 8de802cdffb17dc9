"""The motion of one planar robot. Nothing here branches or loops at run time, so it vectorises across lanes.

MuJoCo's acceleration `a` minimises ½ aᵀ M a − aᵀ f, plus a quadratic for each constraint that pushes.
Given those that push, it solves one linear system. Newton's method takes them from a guess, solves, and has
converged when the same ones push at the solution.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp

from jaxrobust.core.aliases import Array
from jaxrobust.core.vectors import sine_and_cosine
from jaxrobust.envs.robots.planar.algebra import (
    Factors,
    Symmetric,
    Vector,
    accumulate,
    along,
    dot,
    plus,
    product,
    total,
)
from jaxrobust.envs.robots.planar.contacts import Contact, Pose, spring, touches
from jaxrobust.envs.robots.planar.linkage import Capsule, Linkage

_FULL_STEPS = 4  # After so many, Newton's method may be going in a cycle, which ever shorter steps leave.
_MOST_TRIES = 64
_NOISE = 500  # Times the dtype's epsilon: a change in the acceleration that is only rounding.
_AT_REST = (0.0, 0.0, 0.0)


class Masses(NamedTuple):
    mass: Vector  # For each link.
    moment: Vector
    centre: Sequence[Vector]
    armature: Vector  # For each joint.


class Given(NamedTuple):
    """What stays the same through an environment's step."""

    masses: Masses
    loads: Sequence[Vector]  # On each link's centre of mass, with its weight.
    torque: Vector  # For each joint.
    damping: Vector
    stiffness: Vector
    friction: Vector  # For each pair that has any.
    pair_masses: Vector  # They scale the firmness of each pair's contacts,
    limit_masses: Vector  # and of each limit.


class Progress(NamedTuple):
    """How far a lane has come. Lanes do not wait for each other between substeps."""

    qpos: Vector  # Where the acceleration is being solved for.
    qvel: Vector
    guess: Vector
    solved: Array  # How many accelerations it has found.
    tries: Array  # At the current one.
    doubts: Array  # 1 once it has met a case that only MuJoCo itself has rules for.
    runge_kutta: Sequence[Vector]  # The substep's first qpos and qvel, and the sums that will be its last.

    @classmethod
    def at(cls, linkage: Linkage, qpos: Vector, qvel: Vector, guess: Vector) -> "Progress":
        zero = jnp.zeros_like(qpos[0])
        return cls(qpos, qvel, guess, zero, zero, zero, [qpos, qvel] * 2 * linkage.is_rk4)


class Attempt(NamedTuple):
    solution: Vector  # The acceleration, if the constraints that push at the guess are the right ones.
    damped: Vector  # What Euler's method makes of that.
    is_exact: Array  # 1 if the same ones push at the solution.
    is_degenerate: Array


def inverse_weights(linkage: Linkage, masses: Masses) -> tuple[list[Array], list[Array]]:
    """How readily each link and each joint gives way in the first pose, as `mj_setConst` derives it."""
    frame = _Frame(linkage, linkage.first_pose, masses, [(0.0, 1.0)] * len(linkage.links))
    size = len(linkage.first_pose)
    factors = Factors(frame.mass_matrix(frame.inertias), size)

    def of_link(joints: Sequence[int], centre: Vector) -> Array:
        pushes = [along(centre, direction) for direction in ((1.0, 0.0), (0.0, 1.0))]
        rows = [[dot(push, frame.axes[j]) if j in joints else 0.0 for j in range(size)] for push in pushes]
        return total(*map(factors.compliance, rows)) / 3

    links = [of_link(link.joints, centre) for link, centre in zip(linkage.links, frame.centres, strict=True)]
    return links, [factors.compliance([float(i == j) for i in range(size)]) for j in range(size)]


def joint_torques(linkage: Linkage, given: Given, progress: Progress) -> list[Array]:
    """Of the motors, dampers and springs."""
    return [
        given.torque[j]
        - given.damping[j] * progress.qvel[j]
        - given.stiffness[j] * total(progress.qpos[j], -rest)
        for j, rest in enumerate(linkage.spring_pose)
    ]


def attempt(linkage: Linkage, given: Given, progress: Progress, torques: Vector) -> Attempt:
    """One iteration of Newton's method."""
    turns = [sine_and_cosine(angle) for angle in _angles(linkage, progress.qpos)]
    frame = _Frame(linkage, progress.qpos, given.masses, turns)
    solution, *flags = _newton_step(linkage, given, frame, progress, list(torques))
    damped = [] if linkage.is_rk4 else _implicitly_damped(linkage, given, frame, solution)
    return Attempt(solution, damped, *(jnp.asarray(flag, solution[0].dtype) for flag in flags))


def proceed(linkage: Linkage, wanted: int, progress: Progress, found: Attempt) -> Progress:
    """To the integrator's next stage if the attempt has converged, or else to a better guess.

    A lane stands still once it has `wanted` solutions.
    """
    qpos, guess, tries, solution = progress.qpos, progress.guess, progress.tries, found.solution
    change, size = (total(*map(abs, x)) for x in (plus(solution, guess, -1.0), solution))
    # A lane that has diverged counts as converged, so that it keeps no other waiting.
    has_converged = (found.is_exact > 0) | ~(change > _NOISE * jnp.finfo(tries.dtype).eps * size)
    gives_up, is_running = tries >= _MOST_TRIES, progress.solved < wanted
    moves = (has_converged | gives_up) & is_running
    share = jnp.minimum(_FULL_STEPS / (tries + 1), 1)
    nearer = [
        jnp.where(is_running, old + share * (new - old), old)
        for old, new in zip(guess, solution, strict=True)
    ]
    stage = (
        _runge_kutta(linkage, progress, solution)
        if linkage.is_rk4
        else _euler(linkage, progress, found.damped)
    )
    qpos, qvel, *runge_kutta = (
        _choose(moves, new, old)
        for new, old in zip(stage, [qpos, progress.qvel, *progress.runge_kutta], strict=True)
    )
    doubts = jnp.where(is_running & (gives_up | (found.is_degenerate > 0)), 1, progress.doubts)
    solved, tries = jnp.where(moves, progress.solved + 1, progress.solved), jnp.where(moves, 0, tries + 1)
    return Progress(qpos, qvel, _choose(moves, solution, nearer), solved, tries, doubts, runge_kutta)


class _Frame:
    """The links at one `qpos`, turned by angles whose sines and cosines are `turns`."""

    def __init__(self, linkage: Linkage, qpos: Vector, masses: Masses, turns: Sequence[Vector]) -> None:
        self._links, self._armature, self.poses = linkage.links, masses.armature, list[Pose]()
        self.axes: list[Vector] = [(0.0, 1.0, 0.0), (0.0, 0.0, 1.0)]  # The motion that each joint gives.
        for link, turn in zip(linkage.links, turns, strict=True):
            x, z = self.poses[link.parent].place(link.pivot) if link.parent >= 0 else (0.0, 0.0)
            self.poses.append(Pose((x, z), *turn))
            if link.joint is not None:
                self.axes.append(plus(_AT_REST, (1.0, -z, x), link.sign))
        self.centres = [pose.place(centre) for pose, centre in zip(self.poses, masses.centre, strict=True)]
        self.inertias = [
            {
                (0, 0): moment + mass * (x * x + z * z),
                (1, 0): mass * z,
                (2, 0): -mass * x,
                (1, 1): mass,
                (2, 2): mass,
            }
            for mass, moment, (x, z) in zip(masses.mass, masses.moment, self.centres, strict=True)
        ]

    def motions(self, rates: Vector) -> list[Vector]:
        """Each link's, from the joints' velocities or accelerations."""
        motions: list[Vector] = []
        for link in self._links:
            above = motions[link.parent] if link.parent >= 0 else (0.0, rates[0], rates[1])
            motions.append(
                above if link.joint is None else plus(above, self.axes[link.joint], rates[link.joint])
            )
        return motions

    def torques(self, forces: Sequence[Vector]) -> list[Array]:
        """On each joint, from the forces on the links."""
        borne, torques = list(forces), [0.0] * len(self.axes)
        for number, link in reversed(list(enumerate(self._links))):
            if link.joint is not None:
                torques[link.joint] = dot(self.axes[link.joint], borne[number])
            if link.parent >= 0:
                borne[link.parent] = plus(borne[link.parent], borne[number])
        return [*borne[0][1:], *torques[2:]]

    def mass_matrix(self, inertias: Sequence[Symmetric]) -> Symmetric:
        """By composite rigid bodies: each joint moves all that hangs from it."""
        borne, matrix = list(map(dict, inertias)), {(j, j): x for j, x in enumerate(self._armature)}
        for number, link in reversed(list(enumerate(self._links))):
            inherited = len(self._links[link.parent].joints) if link.parent >= 0 else 0
            for joint in link.joints[inherited:]:
                force = product(borne[number], self.axes[joint])
                accumulate(
                    matrix, [((joint, j), dot(force, self.axes[j])) for j in link.joints if j <= joint]
                )
            if link.parent >= 0:
                accumulate(borne[link.parent], borne[number].items())
        return matrix


def _angles(linkage: Linkage, qpos: Vector) -> list[Array]:
    angles: list[Array] = []
    for link in linkage.links:
        turn = (
            0.0
            if link.joint is None
            else link.sign * total(qpos[link.joint], -linkage.first_pose[link.joint])
        )
        angles.append(total(angles[link.parent] if link.parent >= 0 else 0.0, turn))
    return angles


def _free_forces(linkage: Linkage, given: Given, frame: _Frame, velocities: Sequence[Vector]) -> list[Vector]:
    """On each link: its load, less what its centre's centripetal acceleration takes."""
    pivots: list[Vector] = []  # Their accelerations, were no joint to accelerate.
    forces: list[Vector] = []

    def swung(link: int, point: Vector) -> list[Array]:
        return plus(pivots[link], plus(frame.poses[link].pivot, point, -1.0), velocities[link][0] ** 2)

    for number, link in enumerate(linkage.links):
        pivots.append(swung(link.parent, frame.poses[number].pivot) if link.parent >= 0 else (0.0, 0.0))
        (moment, *load), centre = given.loads[number], frame.centres[number]
        force = along(centre, plus(load, swung(number, centre), -given.masses.mass[number]))
        forces.append(plus(force, (moment, 0.0, 0.0)))
    return forces


def _newton_step(
    linkage: Linkage, given: Given, frame: _Frame, progress: Progress, torques: list[Array]
) -> tuple[list[Array], Array, Array]:
    qpos, qvel, guess = progress.qpos, progress.qvel, progress.guess
    velocities, guessed = frame.motions(qvel), frame.motions(guess)
    inertias, forces = list(map(dict, frame.inertias)), _free_forces(linkage, given, frame, velocities)
    added: Symmetric = {}  # To the mass matrix.
    contacts, limits, is_degenerate = [], [], False
    for pair, mass in zip(linkage.pairs, given.pair_masses, strict=True):
        ends = pair.first.link if isinstance(pair.first, Capsule) else None, pair.second.link
        friction = None if pair.friction is None else given.friction[pair.friction]
        for touch in touches(pair, frame.poses, qpos[1] + linkage.height):
            contact = Contact(touch, pair.softness, _relative(velocities, *ends), mass, friction)
            contacts.append((contact, ends, pushing := contact.pushing(_relative(guessed, *ends))))
            is_degenerate |= touch.is_degenerate & contact.is_touching
            if ends[0] is None:
                forces[ends[1]] = contact.add_to(inertias[ends[1]], forces[ends[1]], pushing)
                continue
            # Between two links, it acts on the joints that move just one of them.
            first, second = (set(linkage.links[end].joints) for end in ends)  # type: ignore[index]
            axes = {
                j: plus(_AT_REST, frame.axes[j], 1.0 if j in second else -1.0) for j in sorted(first ^ second)
            }
            inertia: Symmetric = {}
            force = contact.add_to(inertia, _AT_REST, pushing)
            for i, axis in axes.items():
                torques[i], pull = torques[i] + dot(axis, force), product(inertia, axis)
                accumulate(added, [((i, j), dot(pull, axes[j])) for j in axes if j <= i])
    for (j, low, high, softness), mass in zip(linkage.limits, given.limit_masses, strict=True):
        inward = jnp.where(qpos[j] < (low + high) / 2, 1, -1).astype(qpos[j].dtype)
        firmness, aim = spring(softness, jnp.minimum(qpos[j] - low, high - qpos[j]), inward * qvel[j])
        limits.append((j, inward, aim, firmness > 0, pushes := inward * guess[j] < aim))
        firmness = jnp.where(pushes, firmness * mass, 0)
        accumulate(added, [((j, j), firmness)])
        torques[j] += firmness * inward * aim
    accumulate(added, frame.mass_matrix(inertias).items())
    solution = Factors(added, len(qpos)).solve(plus(torques, frame.torques(forces)))
    solved, differs = frame.motions(solution), jnp.bool(False)
    for contact, ends, pushing in contacts:
        for before, after in zip(pushing, contact.pushing(_relative(solved, *ends)), strict=True):
            differs |= contact.is_touching & (before != after)
    for j, inward, aim, is_touching, pushes in limits:
        differs |= is_touching & (pushes != (inward * solution[j] < aim))
    return solution, ~differs, is_degenerate


def _relative(motions: Sequence[Vector], first: int | None, second: int) -> Vector:
    return motions[second] if first is None else plus(motions[second], motions[first], -1.0)


def _implicitly_damped(linkage: Linkage, given: Given, frame: _Frame, acceleration: Vector) -> list[Array]:
    """MuJoCo's Euler step is implicit in the damping B: it takes the `a'` for which (M + h B) a' = M a."""
    h, matrix = linkage.timestep, frame.mass_matrix(frame.inertias)
    damping = [h * each for each in given.damping]
    accumulate(matrix, [((j, j), each) for j, each in enumerate(damping)])
    lost = Factors(matrix, len(damping)).solve([b * a for b, a in zip(damping, acceleration, strict=True)])
    return plus(acceleration, lost, -1.0)


def _euler(linkage: Linkage, progress: Progress, acceleration: Vector) -> list[Vector]:
    qvel = plus(progress.qvel, acceleration, linkage.timestep)
    return [plus(progress.qpos, qvel, linkage.timestep), qvel]


def _runge_kutta(linkage: Linkage, progress: Progress, acceleration: Vector) -> list[Vector]:
    h, stage = linkage.timestep, progress.solved - 4 * jnp.floor(progress.solved / 4)
    weight = jnp.where((stage == 0) | (stage == 3), h / 6, h / 3).astype(stage.dtype)
    reach = jnp.where(stage == 2, h, h / 2).astype(stage.dtype)
    firsts, rates = progress.runge_kutta[:2], (progress.qvel, acceleration)
    sums = [plus(each, rate, weight) for each, rate in zip(progress.runge_kutta[2:], rates, strict=True)]
    points = [plus(first, rate, reach) for first, rate in zip(firsts, rates, strict=True)]
    return [*(_choose(stage == 3, *pair) for pair in zip(sums * 2, [*points, *firsts], strict=True)), *sums]


def _choose(flag: Array, first: Vector, second: Vector) -> list[Array]:
    return [jnp.where(flag, a, b) for a, b in zip(first, second, strict=True)]
