"""What every study is: prepared, which refuses all that can be refused without an episode, and then run."""

import abc
import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypedDict, cast

from jaxrobust.core.aliases import Env, Params
from jaxrobust.core.calls import Call
from jaxrobust.core.draws import checked_seed, seed_key
from jaxrobust.core.folders import OutputFolder
from jaxrobust.core.measures import Measure
from jaxrobust.core.paths import as_path
from jaxrobust.engine import cluster
from jaxrobust.engine.job import Job
from jaxrobust.engine.setup import Setup, Success
from jaxrobust.envs.protocol import Adapter, Revised
from jaxrobust.results.result import BaseResult, load
from jaxrobust.studies.machinery.journal import Journal
from jaxrobust.studies.machinery.objective import Objective
from jaxrobust.studies.machinery.origin import Origin


class Common(TypedDict, total=False):
    """The keyword arguments that every study takes. `evaluate` describes them."""

    seed: int
    params: Params
    horizon: int | None
    success: Success
    metrics: Mapping[str, Measure] | None
    progress: bool
    worse: str | None
    out: str | os.PathLike[str] | None


class Given:
    """The `Common` arguments of one call."""

    def __init__(
        self,
        *,
        seed: int = 0,
        params: Params = None,
        horizon: int | None = None,
        success: Success = None,
        metrics: Mapping[str, Measure] | None = None,
        worse: str | None = None,
        progress: bool = True,
        out: str | os.PathLike[str] | None = None,
    ) -> None:
        self.seed, self.params, self.progress = checked_seed(seed), params, progress
        self.out, self.metrics = None if out is None else as_path("out", out), metrics or {}
        self.streams = out is not None
        self._rest = seed_key(seed), horizon, success, metrics, Call(), None, worse

    def setup(self, env: Env, params: Params = None) -> Setup:
        return Setup.of(env, self.params if params is None else params, *self._rest)


def judged(env: Env, measure: str, common: Common) -> tuple[Given, Setup, Objective]:
    """For a search, whose `worse` is said of its measure. Only of the return does that mean a cost."""
    worse, is_return = common.get("worse"), measure in ("return", "episode_return")
    given = Given(**{**common, "worse": worse if is_return else None})  # type: ignore[arg-type]
    setup = given.setup(env)
    return given, setup, Objective.of(measure, ("lower", "higher")[setup.sign < 0] if is_return else worse)


class Study[R: BaseResult](abc.ABC):
    """A study that is traced and checked, and has run no episode."""

    given: Given
    jobs: Sequence[Job]  # With `identity`, they tell it from every other study.
    again: Callable[[Adapter], "Study[R]"]  # Prepares it anew, for an environment that has been `Revised`.

    def run(self, out: Path | None = None) -> R:
        """Its result. With a folder, here or in its arguments, it saves as it goes and can resume."""
        result = self._run(out or self.given.out)
        result.first_job = Origin([{"job": self.jobs[0]}])
        return result

    def _run(self, path: Path | None) -> R:
        adapter = self.jobs[0].task.adapter
        try:
            if path is not None:
                return self._run_into(path, adapter)
            with adapter.running():
                return self.compute()
        except Revised:
            pass
        return self.again(adapter)._run(path)

    def _run_into(self, path: Path, adapter: Adapter) -> R:
        with Journal(OutputFolder(path), self.jobs, *self.identity()) as journal:
            try:
                with journal.revising(), adapter.running():
                    if journal.is_finished:
                        cluster.on_leader(lambda: self.confirm(journal, load(path)))
                    else:
                        journal.finish(self.resume(journal))
            except Revised:
                cluster.on_leader(journal.discard)
                raise
            return cast(R, journal.result())

    @abc.abstractmethod
    def blank(self) -> BaseResult:
        """A result whose summary has the real one's columns, and no figures."""

    @abc.abstractmethod
    def identity(self) -> tuple[dict[str, Any], Any]:
        """Its settings, in JSON's types, and whatever else shows in its tables without being in its jobs."""

    @abc.abstractmethod
    def compute(self) -> R:
        """Run all of it in memory."""

    @abc.abstractmethod
    def resume(self, journal: Journal) -> R | None:
        """Run what the folder lacks. Of several processes, only the first gets the result."""

    @abc.abstractmethod
    def confirm(self, journal: Journal, stored: Any) -> None:
        """Refuse a finished result that this call would not give."""


class StudyFunction[**P, R: BaseResult](Protocol):
    """Calling it is `prepare(...).run()`."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def prepare(self, *args: P.args, **kwargs: P.kwargs) -> Study[R]: ...


def study[**P, R: BaseResult](prepare: Callable[P, Study[R]]) -> StudyFunction[P, R]:
    """The public function of a study. Its signature lists the `Common` arguments, for help and the CLI."""
    own = inspect.signature(prepare)
    parameters = [*list(own.parameters.values())[:-1], *inspect.signature(Given).parameters.values()]

    @functools.wraps(prepare)
    def prepared(*args: Any, **kwargs: Any) -> Study[R]:
        made, others = prepare(*args, **kwargs), {name: x for name, x in kwargs.items() if name != "env"}
        made.again = lambda adapter: prepared(adapter, *args[1:], **others)
        return made

    @functools.wraps(prepare)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        if strange := kwargs.keys() - {each.name for each in parameters}:
            raise TypeError(f"{prepare.__name__}() got an unexpected keyword argument {min(strange)!r}")
        return prepared(*args, **kwargs).run()

    signature = inspect.Signature(parameters, return_annotation=own.return_annotation.__args__[0])
    vars(run).update(prepare=prepared, __signature__=signature)
    return cast(StudyFunction[P, R], run)
