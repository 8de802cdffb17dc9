"""Environments, policies, disturbances, measures and scenarios, from the entries that describe them."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp

import jaxrobust as jxr
from jaxrobust.cli.code import call, is_reference, load_object
from jaxrobust.cli.entries import Entry
from jaxrobust.cli.expressions import Expression
from jaxrobust.core.aliases import Env, Params
from jaxrobust.core.errors import InputError, blaming, unknown
from jaxrobust.core.paths import expanded
from jaxrobust.disturbances.protocol import Disturbance, kind_named
from jaxrobust.envs.registry import resolve
from jaxrobust.policies.adapt import as_policy
from jaxrobust.policies.policy import AnyPolicy

_FILE_ARGUMENTS = ("data", "hit_probabilities", "normalization")
_SWEEPS = {"sweep": jxr.sweep, "grid": jxr.grid}
_STEP_FUNCTIONS = ("quantity", "constraint", "error", "failure")  # Arguments of the built-in measures.


def environment(entry: Entry) -> Any:
    """An id, a saved `Env-*` folder, or a user's class or function."""
    with entry.blamed():
        name, arguments = _call(entry, "An environment")
        if is_reference(name):
            made = load_object(name, entry.folder)
            made = call(made, arguments) if inspect.isroutine(made) or inspect.isclass(made) else made
            return resolve(made)[0].env
        path = entry.folder / expanded(name)
        if (path / "METADATA.json").is_file() or path.name.startswith(("Env-", "METADATA")):
            from jaxrobust.envs.olfactory import Olfactory

            with blaming(name):
                return Olfactory.load(path, **arguments)
        return jxr.make(name, **arguments)[0]


def parameters(entry: Entry, env: Env) -> Any:
    """The environment's own, with these changes."""
    entry.mapping("params")
    with entry.blamed():
        return resolve(env, entry.data)[1]


def trained_on(path: Path, checkpoint: int | None = None) -> tuple[dict[str, Any], dict[str, Any]]:
    """The `env` and the `params` that a saved policy, or its file's name, gives."""
    try:
        saved = jxr.saved_environment(path, checkpoint)
    except InputError as error:
        hint = " The flag for that is --env." if "env" in error.about else ""
        raise InputError(f"{error}{hint}") from error
    if is_reference(saved.id):  # Opening somebody's checkpoint must run nothing.
        raise InputError(
            f"{path} names code as its environment, {saved.id}. If you trust it, give it as --env."
        )
    return {saved.id: saved.arguments}, saved.params


def policy(entry: Entry, env: Env, params: Params = None) -> AnyPolicy:
    """A reference agent, a checkpoint, or a user's policy or function."""
    with entry.blamed():
        name, arguments = _call(entry, "A policy (several go under `policies`)")
        agents, path = reference_agents(), entry.folder / expanded(name)
        if name in agents:
            return call(agents[name], arguments, env=env, params=params)
        if is_reference(name):
            return _own_policy(load_object(name, entry.folder), arguments, env, params)
        if name.isidentifier() and not (path.exists() or path.with_suffix(".zip").exists()):
            raise unknown("policy", name, [*agents, "a checkpoint's path", "file.py:function"])
        return call(jxr.load_policy, arguments, path=path, env=env, params=params)


def policies(entry: Entry, env: Env, params: Params = None) -> dict[str, Any]:
    """Policies by name. A list under a name holds one policy for each training seed."""
    return {
        name: [policy(seed, env, params) for seed in item.listed("policies")]
        if isinstance(item.value, list)
        else policy(item, env, params)
        for name, item in named(entry, "policies").items()
    }


def named(entry: Entry, what: str) -> dict[str, Entry]:
    """A mapping as it is, or a list with each item named after its file or function."""
    if entry.value == {}:
        raise entry.error(f"There are no {what} here.")
    if isinstance(entry.value, dict):
        return entry.value
    items: dict[str, Entry] = {}
    for item in entry.listed(what):
        name = item.call(f"Each of {what}")[0]
        name = name.rpartition(":")[2] if is_reference(name) else Path(name).name.removesuffix(".zip")
        if items.setdefault(name, item) is not item:
            raise item.error(f"Two of the {what} are called {name!r}. Name each one, as in 'first: {name}'.")
    return items


def reference_agents() -> dict[str, Callable[..., Any]]:
    return {
        name: each for name, each in inspect.getmembers(jxr.agents, inspect.isfunction) if _takes_env(each)
    }


def disturbance(entry: Entry) -> Any:
    """One disturbance, a `sweep`, `grid` or `chain`, or a list of any of those."""
    with entry.blamed():
        match entry.value:
            case list():
                return [disturbance(item) for item in entry.listed("disturbances")]
            case {"chain": links, **others} if not others:
                return jxr.chain(*map(disturbance, links.listed("disturbances")))
            case {"learned": given, **others} if not others:
                return _learned(given)
            case {"sweep": swept, **others} | {"grid": swept, **others} if not others:
                name, fields = _call(swept, "A disturbance")
                with swept.blamed():
                    return _SWEEPS[next(iter(entry.value))](disturbance_kind(name, swept.folder), **fields)
        name, fields = _call(entry, "A disturbance (several go in a list, each after a dash)")
        if not is_reference(name):
            return kind_named(name)(**fields)
        own = load_object(name, entry.folder)
        return own if not fields and not inspect.isclass(own) else _checked_kind(name, own)(**fields)


def _learned(entry: Entry) -> Any:
    """The attack in a result's folder: `FOLDER`, or `{folder: FOLDER, scale: [0.5, 1]}`."""
    given = (
        entry.mapping("learned", ("folder", "scale")) if isinstance(entry.value, dict) else {"folder": entry}
    )
    with entry.blamed():
        if "folder" not in given:
            raise InputError("A learned attack needs the `folder` of its result.")
        result = jxr.load(folder := given["folder"].path("folder"))
        if not isinstance(result, jxr.results.Attack | jxr.results.Audit):
            raise InputError(f"{folder} must hold the result of learn_attack, or an audit, for one policy.")
        attack = result.attack if isinstance(result, jxr.results.Audit) else result.disturbance
        return attack.scaled(given["scale"].data) if "scale" in given else attack


def disturbance_kind(name: str, folder: Path = Path()) -> type[Disturbance]:
    return _checked_kind(name, load_object(name, folder)) if is_reference(name) else kind_named(name)


def step_function(entry: Entry) -> Callable[[jxr.Transition], Any]:
    """A formula of a step's fields, or a user's function of the step."""
    with entry.blamed():
        text = entry.text("A formula")
        if is_reference(text):
            return load_object(text, entry.folder)
        formula = Expression(text)

    def function(step: jxr.Transition) -> Any:
        with entry.blamed():
            return formula.evaluate(step._asdict(), jnp)

    return function


def metrics(entry: Entry) -> dict[str, jxr.Measure]:
    return {name: _measure(item) for name, item in entry.mapping("metrics").items()}


def scenario(entry: Entry) -> jxr.Scenario:
    """A scenario written in place, the path of its file, or its id in the store."""
    with entry.blamed_by_name():
        if isinstance(entry.value, dict):
            if not entry.value:
                raise InputError("The scenario is empty, so it would vary nothing.")
            return jxr.Scenario(entry.data)
        if entry.text("scenario").lower().endswith((".yaml", ".yml", ".json")):
            return jxr.Scenario(entry.path("scenario"))
        is_yaml = "${" in entry.value and not entry.value.rpartition(":")[2].isdecimal()
        return jxr.Scenario(entry.value) if is_yaml else jxr.Scenario(scenario_id=entry.value)


def _measure(entry: Entry) -> jxr.Measure:
    with entry.blamed():
        if isinstance(entry.value, dict) and len(entry.value) == 1:
            [(name, given)] = entry.value.items()
            if isinstance(given.value, str):  # `Sum: reward` is short for its first argument.
                with blaming(name):
                    return _measure_kind(name, entry.folder)(step_function(given))
        name, items = entry.call("A metric")
        kind = _measure_kind(name, entry.folder)
        if isinstance(kind, jxr.Measure):
            return kind
        return call(kind, {k: step_function(v) if k in _STEP_FUNCTIONS else v.data for k, v in items.items()})


def _measure_kind(name: str, folder: Path) -> Any:
    if is_reference(name):
        own = load_object(name, folder)
        if not (inspect.isclass(own) or inspect.isfunction(own) or isinstance(own, jxr.Measure)):
            raise InputError(f"{name} is not a jaxrobust.Measure, nor a class or function that makes one.")
        return own
    classes = inspect.getmembers(jxr.measures, inspect.isclass)
    kinds = {key: kind for key, kind in classes if jxr.Measure in kind.__mro__[1:]}
    if name not in kinds:
        raise unknown("measure", name, kinds)
    return kinds[name]


def _call(entry: Entry, what: str) -> tuple[str, dict[str, Any]]:
    name, items = entry.call(what)
    return name, {
        key: item.path(key) if key in _FILE_ARGUMENTS and isinstance(item.value, str) else item.data
        for key, item in items.items()
    }


def _own_policy(own: Any, arguments: Mapping[str, Any], env: Env, params: Params) -> AnyPolicy:
    if inspect.isfunction(own) and _takes_env(own):
        made = as_policy(call(own, arguments, env=env, params=params))
        return made.replace(name=own.__name__)
    if arguments:
        raise InputError("Only a function that makes a policy takes arguments. Its first must be `env`.")
    return as_policy(own)


def _takes_env(function: Callable[..., Any]) -> bool:
    return list(inspect.signature(function).parameters)[:1] == ["env"]


def _checked_kind(name: str, kind: Any) -> type[Disturbance]:
    if not (inspect.isclass(kind) and issubclass(kind, Disturbance)):
        raise InputError(f"{name} is not a subclass of jaxrobust.Disturbance.")
    return kind
