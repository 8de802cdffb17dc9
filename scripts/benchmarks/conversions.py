"""Policies converted from PyTorch, beside the same networks written in JAX."""

import functools
import tempfile
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp

import jaxrobust as jxr
from benchmarks.timing import beside, case, check_agreement, ours, timed

ENV, NOISE = "Pendulum-v1", jxr.sweep(jxr.ObservationNoise, std=[0.05 * n for n in range(1, 17)])


def mlp(width: int):
    from torch import nn

    return nn.Sequential(
        nn.Linear(3, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1)
    )


def weights_of(module) -> list[jax.Array]:
    return [jnp.asarray(x.detach().numpy().T) for x in module.parameters()]


def race(converted, written, episodes: int) -> None:
    sweep = functools.partial(jxr.evaluate, ENV, disturbance=NOISE, episodes=episodes, progress=False)
    timing, theirs = ours(lambda: sweep(converted)), timed(lambda: sweep(written), 7)
    check_agreement("JAX", *(each.value.episodes["episode_return"] for each in (timing, theirs)))
    beside("written in JAX", theirs.warm, timing.warm)


@case
def converted_mlp() -> None:
    """A 64×64 PyTorch policy on Pendulum, 16 strengths × 2,048 episodes"""

    def apply(w, observation, key):
        return jnp.tanh(jnp.tanh(observation @ w[0] + w[1]) @ w[2] + w[3]) @ w[4] + w[5]

    race(jxr.from_network(module := mlp(64)), jxr.Policy(apply, weights_of(module)), 2048)


@case
def converted_lstm() -> None:
    """An LSTM of 64 on Pendulum, 16 strengths × 512 episodes"""
    import torch

    def call(net, state, observation):
        output, state = net[0](observation[None], state)
        return state, net[1](output[0])

    def apply(w, state, percept, key):
        enter, forget, new, leave = jnp.split(percept.observation @ w[0] + state[0] @ w[1] + w[2] + w[3], 4)
        cell = jax.nn.sigmoid(forget) * state[1] + jax.nn.sigmoid(enter) * jnp.tanh(new)
        hidden = jax.nn.sigmoid(leave) * jnp.tanh(cell)
        return hidden @ w[4] + w[5], (hidden, cell)

    module = torch.nn.ModuleList([torch.nn.LSTM(3, 64), torch.nn.Linear(64, 1)])
    converted = jxr.from_network(module, carry=(torch.zeros(1, 1, 64),) * 2, call=call)
    race(converted, jxr.MemoryPolicy(lambda *_: (jnp.zeros(64),) * 2, apply, weights_of(module)), 512)


@case
def converted_loading() -> None:
    """Loading a million weights for Pendulum, with the libraries imported"""
    import torch
    from torch.jit._script import script

    load = functools.partial(jxr.load_policy, env=jxr.make(ENV)[0], run_code=True)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module := mlp(1000), torch.zeros(1, 3), Path(folder, "p.onnx"), dynamo=False)
        script(module).save(Path(folder, "p.pt"))
        ours(lambda: load(Path(folder, "p.onnx")), 3, "ONNX")
        ours(lambda: load(Path(folder, "p.pt")), 3, "TorchScript, converted and checked")
