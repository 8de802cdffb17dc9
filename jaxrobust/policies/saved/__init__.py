"""Any JAX policy as a folder that opens without the code or the library that made it."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.draws import is_key
from jaxrobust.envs.registry import env_name, resolve
from jaxrobust.errors import InputError, blaming, whole_number
from jaxrobust.fields import is_concrete, named_fields, path_name
from jaxrobust.paths import as_path, reading
from jaxrobust.policies.policy import AnyPolicy, MemoryPolicy, Percept, Policy, as_policy
from jaxrobust.policies.saved import folder as files
from jaxrobust.policies.saved import graph
from jaxrobust.policies.saved.environment import SavedEnvironment, describe
from jaxrobust.spaces import fit_action, shapes_of, zero_action

_KIND = "a saved policy"


def save_policy(
    policy: Any, folder: str | os.PathLike[str], env: Any, *, params: Any = None, overwrite: bool = False
) -> Path:
    """Write a policy and its environment to `folder`, for `load_policy`.

    A different policy already there is kept, unless `overwrite`.
    """
    policy, path = as_policy(policy), as_path("folder", folder)
    env, params = resolve(env, params)
    if not is_concrete(policy.params):
        raise InputError("A policy cannot be saved under jit or vmap. Return it, and save it outside.")
    graphs, arrays = _record(policy, _first_percept(env, params), env.action_space(params))
    environment = describe(env, params)
    description = {
        "name": policy.name,
        "env_name": env_name(env),
        "env": environment and environment._asdict(),
        "lanes": getattr(policy, "lanes", None),
        "keeps_key": getattr(policy, "keeps_key", False),
        "x64": jax.config.values["jax_enable_x64"],
        "graphs": graphs,
    }
    files.write(path, description, arrays, overwrite)
    return path


def read_policy(folder: Path, env: Any, params: Any, must_be_greedy: bool) -> AnyPolicy:
    with reading(folder, _KIND):
        manifest = files.read_manifest(folder)
        if manifest.get("x64") and not jax.config.values["jax_enable_x64"]:
            raise InputError("It was saved in JAX's 64-bit mode, so it needs JAX_ENABLE_X64=1.")
        graphs = manifest["graphs"]
        for each in graphs.values():
            graph.check(each)
        arrays = jax.tree.map(jnp.asarray, files.read_arrays(folder, manifest))
        name = folder.absolute().name if manifest["name"] is None else str(manifest["name"])
        policy = _rebuilt(manifest, arrays, name)
        if must_be_greedy and "key" in graphs["apply"]["inputs"]:
            raise InputError("It was saved with sampled actions only, so it cannot be deterministic.")
    if env is not None:
        _check_fit(policy, *resolve(env, params))
    return policy


def read_environment(folder: Path) -> SavedEnvironment:
    with reading(folder, _KIND):
        manifest = files.read_manifest(folder)
        if manifest["env"] is None:
            raise InputError(
                f"Its environment, {manifest['env_name']}, cannot be made by id, so give it yourself."
            )
        env = manifest["env"]
        return SavedEnvironment(str(env["id"]), dict(env["arguments"]), dict(env["params"]))


def _first_percept(env: Any, params: Any) -> Percept:
    if hasattr(env, "job_class"):  # It runs on the host, so only its spaces can tell.
        observation = zero_action(env.observation_space(params))
    else:
        layout = jax.eval_shape(lambda key: env.reset(key, params)[0], jax.random.key(0))
        observation = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), layout)
    return Percept(observation, zero_action(env.action_space(params)), jnp.zeros(()), jnp.int32(0))


def _check_fit(policy: AnyPolicy, env: Any, params: Any) -> None:
    def act(percept: Percept, key: jax.Array) -> Any:
        return fit_action(env.action_space(params), policy.act(policy.start(key), percept, key)[0])

    jax.eval_shape(act, _first_percept(env, params), jax.random.key(0))


def _record(policy: AnyPolicy, percept: Percept, space: Any) -> tuple[dict[str, graph.Graph], files.Arrays]:
    """The graph of each of the policy's functions, and the arrays that they read."""
    leaves, structure = jax.tree.flatten(policy.params)
    kinds = jax.Array | np.ndarray | np.generic | int | float
    # Keys are left to the graph's constants, as Orbax does not take them for NumPy arrays.
    paths = [name if isinstance(x, kinds) and not is_key(x) else None for name, x in _numbered(policy.params)]
    weights = {name: jnp.asarray(x) for name, x in zip(paths, leaves, strict=True) if name}
    constants: dict[str, Any] = {}

    def record(function: Callable[..., Any], policy: AnyPolicy, **inputs: Any) -> graph.Graph:
        def with_weights(weights: dict[str, Any], **inputs: Any) -> Any:
            filled = [weights[name] if name else x for name, x in zip(paths, leaves, strict=True)]
            return function(policy.replace(params=jax.tree.unflatten(structure, filled)), **inputs)

        return graph.record(with_weights, {"weights": weights, "key": jax.random.key(0), **inputs}, constants)

    modes = {"apply": policy} | ({"sample": policy.sampled()} if policy.sample else {})
    with blaming(f"The policy, on an observation {shapes_of(percept.observation)},"):
        if isinstance(policy, MemoryPolicy):
            graphs = _with_memory(record, modes, percept, space)
        else:
            graphs = _without_memory(record, modes, percept, space)
    read = {name for each in graphs.values() for name in each["inputs"]}
    arrays = named_fields({"weights": weights, "constants": constants})
    return graphs, {name: np.asarray(jnp.asarray(x)) for name, x in arrays.items() if name in read}


def _numbered(params: Any) -> list[tuple[str, Any]]:
    """Every leaf with a name of its own, which its path alone need not be."""
    leaves = jax.tree.leaves_with_path(params)
    return [(f"{number}:{path_name(path)}", leaf) for number, (path, leaf) in enumerate(leaves)]


def _without_memory(
    record: Callable[..., Any], modes: Mapping[str, Any], percept: Percept, space: Any
) -> Any:
    def act(policy: Policy, observation: Any, key: jax.Array) -> Any:
        return _checked(space, policy.act(key, percept._replace(observation=observation), key)[0])

    graphs = {name: record(act, policy, observation=percept.observation) for name, policy in modes.items()}
    if logits := modes["apply"].logits:
        scores = lambda policy, observation, key: logits(policy.params, observation)  # noqa: E731
        graphs["logits"] = record(scores, modes["apply"], observation=percept.observation)
    return graphs


def _with_memory(record: Callable[..., Any], modes: Mapping[str, Any], percept: Percept, space: Any) -> Any:
    """The saved memory is the flat list of its arrays, in the dtypes that a step gives them."""
    key, policy = jax.random.key(0), modes["apply"]
    layouts, structure = jax.tree.flatten(
        jax.eval_shape(lambda: policy.act(policy.start(key), percept, key)[1])
    )

    def start(policy: MemoryPolicy, key: jax.Array) -> Any:
        pairs = zip(jax.tree.leaves(policy.start(key)), layouts, strict=True)
        return [x if is_key(like) else jnp.asarray(x, like.dtype).reshape(like.shape) for x, like in pairs]

    def act(policy: MemoryPolicy, memory: Any, key: jax.Array, **percept: Any) -> Any:
        action, memory, diagnostics = policy.act(
            jax.tree.unflatten(structure, memory), Percept(**percept), key
        )
        return _checked(space, action), jax.tree.leaves(memory), diagnostics

    steps = {name: record(act, mode, memory=layouts, **percept._asdict()) for name, mode in modes.items()}
    return {"init": record(start, policy), **steps}


def _checked(space: Any, action: Any) -> Any:
    fit_action(space, action)
    return action


def _rebuilt(manifest: Mapping[str, Any], arrays: files.Arrays, name: str) -> AnyPolicy:
    graphs, lanes = manifest["graphs"], manifest["lanes"]

    def function(role: str, inputs: Callable[..., dict[str, Any]]) -> Any:
        if role not in graphs:
            return None
        return lambda params, *arguments: graph.run(graphs[role], **params, **inputs(*arguments))

    def seeing(observation: Any, key: Any = None) -> dict[str, Any]:
        return {
            "observation": jnp.asarray(observation) if isinstance(observation, list) else observation,
            "key": key,
        }

    def remembering(memory: Any, percept: Percept, key: jax.Array) -> dict[str, Any]:
        return {"memory": memory, "key": key, **percept._asdict()}

    if "init" not in graphs:
        apply, logits, sample = (function(role, seeing) for role in ("apply", "logits", "sample"))
        return Policy(apply, arrays, logits, name, sample, bool(manifest.get("keeps_key")))
    apply, sample = (function(role, remembering) for role in ("apply", "sample"))
    lanes = lanes and whole_number("lanes", lanes)
    return MemoryPolicy(function("init", lambda key: {"key": key}), apply, arrays, name, lanes, sample)
