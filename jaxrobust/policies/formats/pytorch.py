"""PyTorch modules as compiled policies. Each is exported to ONNX once the observation's form is known."""

import contextlib
import copy
import inspect
import io
import logging
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrobust.core.aliases import Observation
from jaxrobust.core.errors import InputError, blaming
from jaxrobust.core.spaces import shapes_of
from jaxrobust.policies.formats.onnx.actor import Actor, policy_of
from jaxrobust.policies.formats.onnx.graph import Weights, read_graph
from jaxrobust.policies.formats.onnx.ports import fed
from jaxrobust.policies.policy import AnyPolicy
from jaxrobust.policies.situation import situation

ONLY_WEIGHTS = (
    "A state dict holds weights, but not the network that they belong to. Make the module, call its "
    "load_state_dict, and pass the module as the policy."
)
_ADVICE = "Pick the action with from_network(module, call=lambda net, x: ...)."
_RECURRENT = ("LSTM", "GRU", "RNN", "LSTMCell", "GRUCell", "RNNCell")
_OPSET, _TOLERANCE = 17, 1e-4
_SPREADS = (0.1, 1, 10)  # Of noise on the real observations, which may reach other branches of its code.


def is_module(value: Any) -> bool:
    torch = sys.modules.get("torch")  # Whoever has such a module has imported it.
    return bool(torch and isinstance(value, torch.nn.Module))


def is_state_dict(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(value, Mapping) and any(map(torch.is_tensor, value.values())))


def converted(module: Any, call: Callable[..., Any] | None, carry: Any, name: str) -> AnyPolicy:
    """As the module is now. It gets a batch of one observation."""
    converter = _Converter(module, call, carry)
    first = {f"state{n}": x.numpy().ravel() for n, x in enumerate(converter.state)}
    return policy_of(
        converter.actor_for, None, (lambda: jax.tree.map(jnp.asarray, first)) if first else None, name
    )


class _Converter:
    """`state` is the given carry or, for a recurrent module that keeps its own, its buffers."""

    def __init__(self, module: Any, call: Callable[..., Any] | None, carry: Any) -> None:
        self._torch = torch = sys.modules["torch"]
        self._module, self._call, self._actors = _inference_copy(module), call, dict[str, Any]()
        self.state, self._carry = jax.tree.flatten(
            jax.tree.map(lambda x: torch.as_tensor(x).detach().cpu(), carry)
        )
        self._has_carry, self._buffers = carry is not None, []
        is_recurrent = any(
            getattr(x, "original_name", type(x).__name__) in _RECURRENT for x in module.modules()
        )
        if is_recurrent and carry is None:
            if call is None and _parameter_count(module) > 1:
                raise InputError(
                    f"{type(module).__name__} is recurrent. Give its first state and how to call it, as in "
                    "from_network(module, carry=zeros, call=lambda net, state, x: (next_state, action))."
                )
            self._buffers = [x for x in self._module.buffers() if x.is_floating_point()]
            # An exported module may hold the state of the last episode that it ran.
            with blaming("The module's reset"):
                getattr(self._module, "reset", list)() if self._buffers else None
            self.state = [x.clone() for x in self._buffers]

    def actor_for(self, _: None, observation: Observation) -> tuple[Actor, Weights]:
        observation = dict(observation) if isinstance(observation, Mapping) else jnp.asarray(observation)
        if (form := shapes_of(observation)) not in self._actors:
            with jax.core.eval_context():
                self._actors[form] = self._converted(_examples(observation))
        return self._actors[form]

    def _converted(self, examples: list[Observation]) -> tuple[Actor, Weights]:
        names = list(examples[0]) if isinstance(examples[0], dict) else None
        exported = self._exportable(names)
        with (
            blaming(f"The module, on a batch of one observation {shapes_of(examples[0])},"),
            self._torch.no_grad(),
        ):
            expected = self._rolled(exported, examples, names)
            again = self._rolled(exported, examples, names)
        if not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(expected, again, strict=True)):
            raise InputError(
                "The module gave two answers to one observation. If it samples, return the greedy action "
                "or the distribution from call=. If it keeps state, pass that as carry=."
            )
        inputs = [*(names or ["observation"]), *(f"state{n}" for n in range(len(self.state)))]
        outputs = [*exported.output_names, *(f"next{n}" for n in range(len(self.state)))]
        arguments = (*self._tensors(examples[0], names), *(x.clone() for x in self.state))
        graph, weights = read_graph(_exported(self._torch, exported, arguments, inputs, outputs), None)
        state = {f"state{n}": f"next{n}" for n in range(len(self.state))}
        actor = Actor(graph, state, exported.output_names, advice=_ADVICE)
        weights = jax.tree.map(jnp.asarray, weights)
        self._check(actor, weights, examples, dict(zip(outputs, expected, strict=True)))
        return actor, weights

    def _exportable(self, names: list[str] | None) -> Any:
        """A module from flat tensors to flat tensors."""
        converter, count = self, len(names or [None])

        class Exportable(self._torch.nn.Module):  # type: ignore[name-defined]
            def __init__(self) -> None:
                super().__init__()
                self.module, self.output_names = converter._module, list[str]()

            def forward(self, *tensors: Any) -> tuple[Any, ...]:
                observation = tensors[0] if names is None else dict(zip(names, tensors, strict=False))
                output, state = converter._called(observation, tensors[count:])
                outputs = _outputs(converter._torch, output)
                self.output_names[:] = outputs
                return *outputs.values(), *state

        exportable = Exportable()
        exportable.training = False
        return exportable

    def _called(self, observation: Any, state: Any) -> tuple[Any, list[Any]]:
        call = self._call or (lambda module, *arguments: module(*arguments))
        if self._has_carry:
            match call(self._module, jax.tree.unflatten(self._carry, state), observation):
                case (carry, output) if len(leaves := jax.tree.leaves(carry)) == len(state):
                    return output, leaves
            raise InputError("With carry=, the module or call= must return (carry, output).")
        for buffer, value in zip(self._buffers, state, strict=True):
            buffer.copy_(value)
        output = call(self._module, observation)
        return output, [x.clone() for x in self._module.buffers() if x.is_floating_point() and self._buffers]

    def _tensors(self, observation: Observation, names: list[str] | None) -> list[Any]:
        """A discrete observation is an index. All others are floats, as training libraries make them."""
        arrays = [observation] if names is None else [observation[name] for name in names]
        dtypes = [np.int64 if x.dtype.kind in "iu" and not x.ndim else np.float32 for x in arrays]
        return [
            self._torch.tensor(np.asarray(x, dtype)[None]) for x, dtype in zip(arrays, dtypes, strict=True)
        ]

    def _rolled(
        self, exported: Any, examples: list[Observation], names: list[str] | None
    ) -> list[np.ndarray]:
        """Each of the original's outputs over the examples in turn."""
        steps, state = [], [x.clone() for x in self.state]
        for example in examples:
            steps.append(outputs := exported(*self._tensors(example, names), *state))
            state = list(outputs[len(outputs) - len(state) :])
        return [np.stack([x.numpy() for x in column]) for column in zip(*steps, strict=True)]

    def _check(
        self, actor: Actor, weights: Weights, examples: list[Any], expected: dict[str, np.ndarray]
    ) -> None:
        """Every step starts from the original's own state, so that rounding does not add up."""
        graph = actor.graph
        names = [name for name in expected if not graph.unknown_operations([name])]
        memory = {
            name: np.concatenate([first.numpy()[None], expected[output][:-1]])
            for (name, output), first in zip(actor.state.items(), self.state, strict=True)
        }

        def run(weights: Weights, memory: Any, observation: Observation) -> list[jax.Array]:
            inputs = {name: port for name, port in graph.inputs.items() if name not in memory}
            return graph.run(weights | memory | (fed(inputs, observation) if inputs else {}), names)

        stacked = jax.tree.map(lambda *xs: np.stack(xs), *examples)
        with blaming("The converted module"):
            found = jax.jit(jax.vmap(run, (None, 0, 0)))(weights, memory, stacked)
        for name, ours in zip(names, found, strict=True):
            theirs = expected[name].astype(float).reshape(len(examples), -1)
            scale = np.maximum(abs(np.nan_to_num(theirs)).max(1, keepdims=True), 1)
            agrees = np.isclose(
                np.reshape(ours, theirs.shape), theirs, 0, _TOLERANCE * scale, equal_nan=True
            ).all(1)
            if (wrong := np.count_nonzero(~agrees)) > (
                expected[name].dtype.kind != "f"
            ):  # One choice may be a near tie.
                raise InputError(
                    f"Converted, the module acts differently on {wrong} of {len(examples)} observations. "
                    "Python's `if`, `.item()` and NumPy are lost in conversion: use torch.where."
                )


def _inference_copy(module: Any) -> Any:
    torch = sys.modules["torch"]

    class Detaching(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined]
        """An agent may hold on to its last outputs, which cannot be copied with their gradients."""

        def __torch_function__(
            self, function: Any, types: Any, arguments: Any = (), options: Any = None
        ) -> Any:
            if function is torch.Tensor.__deepcopy__ and not arguments[0].is_leaf:
                return arguments[0].detach().clone()
            return function(*arguments, **options or {})

    with blaming("Copying the module"), Detaching():
        module = copy.deepcopy(module)
    with contextlib.suppress(NotImplementedError):  # An exported program stays in the mode of its export.
        module.eval()
    return module.cpu().float()


def _parameter_count(module: Any) -> int:
    schema = getattr(module.forward, "schema", None)  # TorchScript's.
    return len(schema.arguments) - 1 if schema else len(inspect.signature(module.forward).parameters)


def _outputs(torch: Any, output: Any, name: str = "output") -> dict[str, Any]:
    """Its tensors by name. A distribution gives its logits or its mode."""
    if isinstance(output, torch.distributions.Categorical):
        return {"logits": output.logits}
    if isinstance(output, torch.distributions.Distribution):
        return {"mode": output.mode}
    if isinstance(output, Mapping | tuple | list):
        names = output if isinstance(output, Mapping) else getattr(output, "_fields", range(len(output)))
        parts = zip(names, output.values() if isinstance(output, Mapping) else output, strict=True)
        return {k: x for key, part in parts for k, x in _outputs(torch, part, f"{name}_{key}").items()}
    if not torch.is_tensor(output) and name == "output":
        raise InputError(f"The module returned a {type(output).__name__}, not a tensor. {_ADVICE}")
    return {name: output} if torch.is_tensor(output) else {}


def _examples(like: Observation) -> list[Observation]:
    """The environment's own observations, where there is one, and others around them."""
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), like)
    real = now.adapter.examples() if (now := situation()) else []
    real = [
        x
        for x in real
        if shapes_of(x) == shapes_of(zeros) and all(np.isfinite(y).all() for y in jax.tree.leaves(x))
    ]
    generator, real = np.random.default_rng(0), real or [zeros]

    def shaken(x: np.ndarray, spread: float) -> np.ndarray:
        return np.asarray(x + spread * generator.normal(size=x.shape) if x.dtype.kind == "f" else x, x.dtype)

    around = [(real[n % len(real)], spread) for spread in _SPREADS for n in range(8)]
    return real + [jax.tree.map(lambda x, spread=spread: shaken(x, spread), each) for each, spread in around]


def _exported(torch: Any, module: Any, arguments: Any, inputs: list[str], outputs: list[str]) -> bytes:
    """By tracing, which takes a hundredth of the time of PyTorch's newer exporter, and reads TorchScript."""
    from torch.jit._trace import trace  # Its exporter needs this, but PyTorch 2.16 has no public name for it.

    names, file = {"input_names": inputs, "output_names": outputs}, io.BytesIO()
    with blaming("Exporting the module to ONNX"), _quiet():
        try:
            with torch.no_grad():
                traced = trace(module, arguments, check_trace=False)
            torch.onnx.export(traced, arguments, file, dynamo=False, opset_version=_OPSET, **names)
        except torch.onnx.errors.UnsupportedOperatorError:
            return torch.onnx.export(
                module, arguments, verbose=False, **names
            ).model_proto.SerializeToString()
    return file.getvalue()


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Its warnings are of what might go wrong, which `_check` then tests."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
