"""Any JAX policy as a folder that opens without the code or the library that made it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Params, Space
from jaxrobust.core.calls import Call
from jaxrobust.core.draws import is_key
from jaxrobust.core.errors import InputError, blaming, whole_number
from jaxrobust.core.fields import is_array, named_fields, path_name
from jaxrobust.core.paths import reading
from jaxrobust.core.spaces import fit_action, shapes_of
from jaxrobust.envs.protocol import Adapter
from jaxrobust.envs.registry import without_module
from jaxrobust.policies.formats.protocol import Format, Request, SavedEnvironment
from jaxrobust.policies.formats.saved import folder as files
from jaxrobust.policies.formats.saved import graph
from jaxrobust.policies.policy import AnyPolicy, MemoryPolicy, Percept, Policy
from jaxrobust.policies.situation import acting_in, check_fit, first_percept

_KIND = "a saved policy"


def as_data(policy: AnyPolicy, adapter: Adapter, params: Params) -> tuple[dict[str, Any], files.Arrays]:
    """A description in JSON's types, and the arrays that it names."""
    percept = first_percept(adapter, params)
    with Call().tracing(), acting_in(adapter, params, None):
        graphs, arrays = _record(policy, percept, adapter.action_space(params))
    description = {
        "name": policy.name,
        "lanes": getattr(policy, "lanes", None),
        "keeps_key": getattr(policy, "keeps_key", False),
        "x64": jax.config.values["jax_enable_x64"],
        "graphs": graphs,
    }
    return description, arrays


def from_data(description: Mapping[str, Any], arrays: Callable[[], files.Arrays], unnamed: str) -> AnyPolicy:
    """The arrays are read only once the description is known to be sound."""
    if description.get("x64") and not jax.config.values["jax_enable_x64"]:
        raise InputError("It was saved in JAX's 64-bit mode, so it needs JAX_ENABLE_X64=1.")
    for each in description["graphs"].values():
        graph.check(each)
    name = unnamed if description["name"] is None else str(description["name"])
    return _rebuilt(description, jax.tree.map(jnp.asarray, arrays()), name)


def _read(path: Path, request: Request) -> AnyPolicy:
    folder = files.folder_of(path)
    with reading(folder, _KIND):
        manifest = files.read_manifest(folder)
        policy = from_data(manifest, lambda: files.read_arrays(folder, manifest), folder.absolute().name)
        if request.deterministic and "key" in manifest["graphs"]["apply"]["inputs"]:
            raise InputError("It was saved with sampled actions only, so it cannot be deterministic.")
    if request.adapter:
        check_fit(policy, request.adapter, request.params)
    return policy


def _read_environment(path: Path) -> SavedEnvironment:
    folder = files.folder_of(path)
    with reading(folder, _KIND):
        manifest = files.read_manifest(folder)
        if manifest["env"] is None:
            raise InputError(
                f"Its environment, {manifest['env_name']}, cannot be made by id, so give it yourself.",
                about="env",
            )
        env = manifest["env"]
        return SavedEnvironment(without_module(str(env["id"])), dict(env["arguments"]), dict(env["params"]))


def _record(policy: AnyPolicy, percept: Percept, space: Space) -> tuple[dict[str, graph.Graph], files.Arrays]:
    """The graph of each of the policy's functions, and the arrays that they read."""
    leaves, structure = jax.tree.flatten(policy.params)
    # Keys are left to the graph's constants, as Orbax does not take them for NumPy arrays.
    paths = [name if is_array(x) and not is_key(x) else None for name, x in _numbered(policy.params)]
    weights = {
        name: np.asarray(x, jax.typeof(x).dtype) for name, x in zip(paths, leaves, strict=True) if name
    }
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
    return graphs, {name: np.asarray(x, jax.typeof(x).dtype) for name, x in arrays.items() if name in read}


def _numbered(params: Any) -> list[tuple[str, Any]]:
    """Every leaf with a name of its own, which its path alone need not be."""
    leaves = jax.tree.leaves_with_path(params)
    return [(f"{number}:{path_name(path)}", leaf) for number, (path, leaf) in enumerate(leaves)]


def _without_memory(
    record: Callable[..., Any], modes: Mapping[str, Any], percept: Percept, space: Space
) -> Any:
    def act(policy: Policy, observation: Any, key: jax.Array) -> Any:
        return _checked(space, policy.act(key, percept._replace(observation=observation), key)[0])

    graphs = {name: record(act, policy, observation=percept.observation) for name, policy in modes.items()}
    if logits := modes["apply"].logits:
        scores = lambda policy, observation, key: logits(policy.params, observation)  # noqa: E731
        graphs["logits"] = record(scores, modes["apply"], observation=percept.observation)
    return graphs


def _with_memory(record: Callable[..., Any], modes: Mapping[str, Any], percept: Percept, space: Space) -> Any:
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

    def scores(policy: Any, memory: Any, key: jax.Array, **percept: Any) -> Any:
        return policy.logits(policy.params, jax.tree.unflatten(structure, memory), Percept(**percept))

    steps = {name: record(act, mode, memory=layouts, **percept._asdict()) for name, mode in modes.items()}
    if policy.logits:
        steps["logits"] = record(scores, policy, memory=layouts, **percept._asdict())
    return {"init": record(start, policy), **steps}


def _checked(space: Space, action: Any) -> Any:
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

    def remembering(memory: Any, percept: Percept, key: Any = None) -> dict[str, Any]:
        return {"memory": memory, "key": key, **percept._asdict()}

    if "init" not in graphs:
        apply, logits, sample = (function(role, seeing) for role in ("apply", "logits", "sample"))
        return Policy(apply, arrays, logits, name, sample, bool(manifest.get("keeps_key")))
    apply, logits, sample = (function(role, remembering) for role in ("apply", "logits", "sample"))
    lanes = lanes and whole_number("lanes", lanes)
    return MemoryPolicy(
        function("init", lambda key: {"key": key}), apply, arrays, name, lanes, sample, logits
    )


FORMAT = Format(
    "a policy saved by jaxrobust", files.holds_policy, _read, _read_environment, files.numbered, files.latest
)
