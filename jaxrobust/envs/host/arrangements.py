"""Finding, by behaviour, a way to run an environment in which an episode depends on its seed alone."""

import contextlib
import itertools
import time
from collections.abc import Iterator
from typing import NamedTuple

from jaxrobust.core.errors import InputError
from jaxrobust.envs.host import generators
from jaxrobust.envs.host.courses import Course, Script, part_slightly, play, play_beside, random_script
from jaxrobust.envs.host.layers import are_equal, numeric_attributes
from jaxrobust.envs.host.member import Member
from jaxrobust.envs.host.sources import keeps_residue
from jaxrobust.envs.host.trial import Trial

History = list[Script]  # The episodes that a member has run.

# For repeating episodes, as a level may change only after many. An environment that counts them gets longer.
_SECONDS, _SECONDS_IF_COUNTING, _MOST_REPEATS = 0.01, 0.3, 256
_LONG = 1000  # Steps, within which an episode of random actions is taken to end.
_LOUD = 1000  # A factor on rewards.


class Arrangement(NamedTuple):
    """By default, environments run side by side, and each runs many episodes."""

    fresh: bool = False  # A new environment for each episode.
    alone: bool = False  # One environment in a process at a time.
    ordered: bool = False  # Each condition's episodes in order on one environment, as in a plain loop.

    def __or__(self, other: "Arrangement") -> "Arrangement":
        return ORDERED if self.ordered or other.ordered else Arrangement(*map(max, self, other))


ORDERED = Arrangement(alone=True, ordered=True)


class Inquiry:
    """Plays one `probe` after other episodes and beside them. What it learns goes into the trial's recipe."""

    def __init__(self, trial: Trial, probe: Script | None = None) -> None:
        self._trial, self._recipe, self._probe = trial, trial.recipe, probe or trial.probe
        steps = len(trial.probe)
        self._others = (random_script(trial.env.action_space, seed, steps) for seed in itertools.count(1))
        self._other = next(self._others)
        self._histories = [[self._probe], [self._other], [self._other, self._probe]]

    def first_arrangement(self) -> Arrangement:
        with generators.borrowed(self._recipe.seeded):
            if keeps_residue(self._trial.env) and not self._recipe.source.is_single:
                return self._diagnosis()
            if self._passes_as_it_is():
                return Arrangement(alone=self._recipe.source.is_single)
            return self._diagnosis()

    def next_arrangement(self, failed: Arrangement, first: Course, second: Course) -> Arrangement:
        """The probe is an episode that ran under the `failed` one, and did not repeat."""
        recipe = self._recipe
        known = len(recipe.seeded), len(recipe.swapped), recipe.normaliser
        with generators.borrowed(generators.LIBRARIES):
            self._find_generators()
            found = failed | self._diagnosis()
            # What an unknown earlier episode left behind has passed. A count would not have gone back.
            has_passed = not recipe.source.is_single and second == self._after([])
        if found != failed or known != (len(recipe.seeded), len(recipe.swapped), recipe.normaliser):
            return found
        is_residue = (has_passed or part_slightly(first, second)) and not (
            failed.fresh or recipe.source.is_single
        )
        return failed._replace(fresh=True) if is_residue else ORDERED

    def _passes_as_it_is(self) -> bool:
        """The quick check, which most environments pass."""
        history: History = []
        self._histories.insert(0, history)
        with self._member(warm=True) as member:
            expected, attributes = play(member, self._probe), numeric_attributes(member.layers)
            history += [self._probe, self._other]
            if self._recipe.source.is_single:
                play(member, self._other)
            elif self._beside(member, warm=True, seed=1) != expected:
                return False
            for script in self._repeats(member, attributes):
                if play(member, script) != expected[: len(script)]:
                    return False
                history.append(script)
        return True

    def _repeats(self, member: Member, attributes: dict) -> Iterator[Script]:
        """The probe, again as often as time allows, and then many more of its first step."""
        yield self._probe
        after = numeric_attributes(member.layers)
        counts = any(not are_equal(value, after.get(slot)) for slot, value in attributes.items())
        seconds = _SECONDS_IF_COUNTING if counts else _SECONDS
        yield self._probe[:2]
        for script in self._probe, self._probe[:2]:
            # In CPU time, so that a busy machine checks no less. `latest` is for a reset that waits.
            room = seconds - len(script) * self._trial.seconds_a_step
            end, latest = time.thread_time() + room, time.perf_counter() + _SECONDS_IF_COUNTING + room
            for _ in range(_MOST_REPEATS):
                if time.thread_time() < end and time.perf_counter() < latest:
                    yield script
        if counts or len(self._probe) * self._trial.seconds_a_step < seconds:
            yield self._probe

    def _diagnosis(self) -> Arrangement:
        if self._recipe.source.is_single:  # Nothing can stand in for it.
            return ORDERED
        new = self._after([], warm=False)
        if new != self._after([], warm=False):
            return ORDERED
        fresh = keeps_residue(self._trial.env) or new != self._after([], warm=False, seed=1)
        unused = self._after([])
        history = next((each for each in self._histories if self._after(each) != unused), None)
        if history is not None:
            if self._is_by_design(history, unused) or new != self._after([], warm=False):
                return ORDERED
            if self._found_normaliser():
                return self._diagnosis()
            fresh = True
        with self._member(warm=not fresh) as neighbour:
            return Arrangement(fresh, alone=self._beside(neighbour, not fresh) != (new if fresh else unused))

    def _is_by_design(self, history: History, unused: Course) -> bool:
        """Whether the probe depends on the mere number of episodes that began or ended before it."""
        others = [self._other, next(self._others)]
        resets = [self._after([each[:1]] * len(history)) for each in others]
        if keeps_residue(self._trial.env):
            return resets[0] == resets[1] and not part_slightly(unused, resets[0])
        if resets[0] == resets[1] != unused:
            return True
        # Or the count is of episodes that have ended, whatever they held.
        whole = [script for script in history if len(script) > 2]
        once, unlike = self._after(whole), random_script(self._trial.env.action_space, 0, _LONG)
        unlike[0] = "reset", (len(history) + 2,)
        is_count = self._after([script[:2] for script in whole]) == unused != once
        return is_count and once == self._after([unlike] * len(whole)) != self._after(whole * 2)

    def _found_normaliser(self) -> bool:
        """A wrapper is a running reward normaliser if the rewards of one episode change those of the next."""
        usual, known = self._after([self._probe]), self._recipe.normaliser
        for depth in range(0 if known is None else known + 1, len(self._trial.layers) - 1):
            with self._member(warm=True) as member:
                tap = member.tap(depth)
                tap.factor = _LOUD
                play(member, self._probe)
                tap.factor = 1
                if play(member, self._probe) != usual:
                    self._recipe.normaliser = depth
                    return True
        return False

    def _find_generators(self) -> None:
        """Those that the trial never saw drawn from."""
        recipe, places = self._recipe, [*generators.LIBRARIES, *self._recipe.seeded]
        with self._member(warm=True) as member:
            before = generators.states_of(member.layers, generators.LIBRARIES)
            play(member, self._probe[:1])
            begun = generators.states_of(member.layers, places)
            play(member, self._probe[1:])
            on_steps = generators.moved(begun, generators.states_of(member.layers, places))
        recipe.seeded = list(dict.fromkeys([*recipe.seeded, *generators.moved(before, begun), *on_steps]))
        self._trial.drawn_on_steps += on_steps

    def _beside(self, neighbour: Member, warm: bool, seed: int = 0) -> Course | None:
        """The probe on another member, while `neighbour` runs. None if two cannot be at once."""
        recipe, member = self._recipe, None
        with contextlib.suppress(Exception):
            member = self._member(warm, seed)
        if member is None:
            return None
        if member.layers[-1] is neighbour.layers[-1]:
            raise InputError("The function must make a new environment on each call. Or pass that one.")
        with member, contextlib.suppress(Exception):
            recipe.swapped = [
                place
                for place in dict.fromkeys(self._trial.drawn_on_steps)
                if generators.generator_at(member.layers, place)
                is generators.generator_at(neighbour.layers, place)
            ]
            return play_beside(member, self._probe, neighbour, self._other)
        return None

    def _after(self, history: History, warm: bool = True, seed: int = 0) -> Course:
        with self._member(warm, seed) as member:
            for script in history:
                play(member, script)
            return play(member, self._probe)

    def _member(self, warm: bool, seed: int = 0) -> Member:
        member = self._recipe.member(seed, warm)
        member.hide()
        return member
