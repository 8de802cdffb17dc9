"""The members that one process steps, and the checks that go on while it does.

Gymnasium's vector environments would step those whose episodes are over too, and cannot seed each episode.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from jaxrobust.core.errors import InputError, blaming
from jaxrobust.envs.host import generators
from jaxrobust.envs.host.arrangements import Arrangement
from jaxrobust.envs.host.controls import Values
from jaxrobust.envs.host.courses import Course, Mark, Script, own_copy, play
from jaxrobust.envs.host.member import MASK, Member, Recipe
from jaxrobust.envs.host.physics import STATE
from jaxrobust.envs.host.trial import blank_entries

SUCCESS = "is_success"
UNLIMITED = 10_000  # Steps, after which an environment without a time limit is asked to be given a horizon.

_FIRST_CHECKED, CHECKED_EVERY = 8, 50  # Of a bench's episodes, these are played a second time.


class Finding(BaseException):
    """News for the adapter. It is no error, so no handler of errors on the way may take it for one."""


class Unrepeatable(Finding):
    """An episode took another course when played again. It has the script, and both courses."""


class Unforeseen(Finding):
    """Entries of `info` have turned up that the trial never met. It has zeros in their form."""


class Terms(NamedTuple):
    """What holds for one block of episodes."""

    recipe: Recipe
    arrangement: Arrangement
    spaces: tuple[gymnasium.Space, gymnasium.Space]  # Of observations and of actions.
    changes: Values  # Of parameters, in every episode.
    lifts_limits: bool  # The engine then ends each episode at its horizon.
    is_unlimited: bool  # Whether nobody has set one.
    info: Mapping[str, np.ndarray]  # The entries to report, each with zeros in its form.
    awaited: frozenset[str]  # Entries that would be `Unforeseen`.
    checks: bool  # Whether some episodes are played again.


class Bench:
    """Arguments and answers have a row for each of the given `lanes`. Long work calls `beat` now and then."""

    def __init__(self, beat: Callable[[], Any] = lambda: None) -> None:
        self._beat, self._members = beat, dict[int, Member]()
        self._scripts: dict[int, tuple[Script, Course]] = {}  # Of the lanes whose episodes will be checked.
        self._begun, self._last_seed, self._held = 0, -1, contextlib.ExitStack()

    def reproduces(self, recipe: Recipe, probe: Script, course: Course) -> bool:
        with generators.borrowed(recipe.seeded), recipe.member(warm=True) as member:
            return play(member, probe) == course

    def begin(self, terms: Terms, watch: Callable[[Any], None] | None = None) -> None:
        """`watch` is shown the first lane's innermost environment after each reset and step."""
        self.leave()  # A block that was stopped has not.
        self._watch, self._terms, self._steps, self._successes = (
            watch,
            terms,
            dict[int, int](),
            dict[int, Any](),
        )
        self._observed, self._actions = terms.spaces[0], batch_space(terms.spaces[1])
        if terms.recipe.model:
            from jaxrobust.envs.robots.quiet import quiet

            self._held.enter_context(quiet)
        self._held.callback(self._release)
        for member in self._members.values():
            member.adopt(terms.recipe)
            self._equip(member)

    def reset(
        self, lanes: list[int], seeds: list[int], values: Sequence[Values], starts: Sequence[Values]
    ) -> tuple[Any, dict[str, np.ndarray]]:
        """The first observations, and the states if they show."""
        observations = []
        with blaming("The environment's reset"), generators.borrowed(self._terms.recipe.seeded):
            for lane, seed, own, start in zip(lanes, seeds, values, starts, strict=True):
                self._check(lane)
                arguments = seed, {**self._terms.changes, **own}, start
                observations.append(self._member_for(lane, seed).reset(*arguments))
                self._begun, self._steps[lane], self._successes[lane] = self._begun + 1, 0, None
                if self._begun % CHECKED_EVERY == _FIRST_CHECKED and self._terms.checks:
                    self._scripts[lane] = [("reset", arguments)], [Mark.of(observations[-1])]
                self._beat()
            return self._shown(lanes, observations)

    def step(
        self, lanes: list[int], actions: Any, orders: Sequence[tuple[int, str, Values]]
    ) -> tuple[Any, ...]:
        """The `orders` come first. Each is a lane, a member's method, and its argument."""
        members, scripts = self._members, self._scripts
        each = dict(zip(lanes, iterate(self._actions, actions), strict=True))
        with blaming("The environment's step"), generators.borrowed(self._terms.recipe.swapped):
            for lane, method, argument in orders:
                getattr(members[lane], method)(argument)
                if lane in scripts:
                    scripts[lane][0].append((method, (argument,)))
            checked = [lane for lane in scripts if lane in each]
            for lane in checked:
                scripts[lane][0].append(("step", (own_copy(each[lane]),)))
            answers = [members[lane].step(action) for lane, action in each.items()]
            observations, rewards, terminated, truncated, infos = zip(*answers, strict=True)
            for lane in checked:
                scripts[lane][1].append(Mark.of(*answers[lanes.index(lane)][:4]))
            if self._terms.is_unlimited:
                self._count_steps(lanes)
            signals = (
                _stacked(rewards, (), float),
                _stacked(terminated, (), bool),
                _stacked(truncated, (), bool),
            )
            return *self._shown(lanes, observations), *signals, self._entries(lanes, infos)

    def end(self) -> None:
        """After a block whose episodes have all ended."""
        with generators.borrowed(self._terms.recipe.seeded):
            for lane in list(self._scripts):
                self._check(lane)
        self.leave()

    def leave(self) -> None:
        self._held.close()

    def close(self) -> None:
        while self._members:
            self._members.popitem()[1].close()

    def _release(self) -> None:
        self._scripts.clear()
        if self._terms.arrangement != Arrangement():
            self.close()
        for member in self._members.values():
            member.restore()

    def _member_for(self, lane: int, seed: int) -> Member:
        recipe, arrangement = self._terms[:2]
        # Episodes have consecutive seeds, so any other seed is that of a condition's first.
        starts_over, self._last_seed = arrangement.ordered and seed != self._last_seed + 1, seed
        if lane in self._members and (arrangement.fresh or starts_over):
            self._members.pop(lane).close()
        if lane not in self._members:
            self._members[lane] = recipe.member(seed, warm=not (arrangement.fresh or arrangement.ordered))
            self._equip(self._members[lane])
        return self._members[lane]

    def _equip(self, member: Member) -> None:
        if self._terms.lifts_limits:
            member.lift_time_limits()

    def _check(self, lane: int) -> None:
        """Play its last episode again, now without neighbours and after another history."""
        if lane in self._scripts:
            script, course = self._scripts.pop(lane)
            again = play(self._member_for(lane, script[0][1][0]), script, self._beat)
            if again != course:
                raise Unrepeatable(script, course, again)

    def _count_steps(self, lanes: list[int]) -> None:
        for lane in lanes:
            self._steps[lane] += 1
            if self._steps[lane] >= UNLIMITED:
                raise InputError(
                    f"The environment has no time limit, and an episode has run for {UNLIMITED:,} steps, "
                    "so give horizon=.",
                    about="horizon",
                )

    def _shown(self, lanes: list[int], observations: Sequence[Any]) -> tuple[Any, dict[str, np.ndarray]]:
        stacked = _observations(self._observed, observations)
        if self._watch:
            self._watch(self._members[lanes[0]].layers[-1])
        if self._terms.recipe.has_mask:
            return stacked, {MASK: np.array([self._members[lane].mask() for lane in lanes])}
        if not self._terms.recipe.model:
            return stacked, {}
        datas = [self._members[lane].layers[-1].data for lane in lanes]
        return stacked, {name: np.array([getattr(data, name) for data in datas]) for name in STATE}

    def _entries(self, lanes: list[int], infos: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
        """A step that leaves an entry out gives NaN, or False. Success stays as it was last given."""
        for name in self._terms.awaited:
            for info in infos:
                if name in info and (found := blank_entries({name: info[name]})):
                    raise Unforeseen(found)
        entries = {}
        for name, like in self._terms.info.items():
            values = [info.get(name) for info in infos]
            if name == SUCCESS:
                self._successes |= {lane: x for lane, x in zip(lanes, values, strict=True) if x is not None}
                values = [self._successes[lane] for lane in lanes]
            missing = np.full(like.shape, False if like.dtype == bool else np.nan)
            entries[name] = _stacked([missing if x is None else x for x in values], like.shape, like.dtype)
        return entries


def _observations(space: Any, observations: Sequence[Any]) -> Any:
    """In the space's structure, with an array for each part. What has diverged is NaN throughout."""
    if isinstance(space, gymnasium.spaces.Dict):
        return {n: _observations(part, [x and x[n] for x in observations]) for n, part in space.items()}
    if isinstance(space, gymnasium.spaces.Tuple):
        return tuple(_observations(part, [x and x[n] for x in observations]) for n, part in enumerate(space))
    lost = np.full(space.shape, np.nan if space.dtype.kind == "f" else 0)
    return _stacked([lost if x is None else x for x in observations], space.shape, space.dtype)


def _stacked(values: Sequence[Any], shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    try:
        return np.array(values, dtype).reshape(len(values), *shape)
    except ValueError:  # Such as sme-rl's rewards, which are now floats and now tensors of one element.
        return np.array([np.reshape(np.asarray(value), shape) for value in values], dtype)
