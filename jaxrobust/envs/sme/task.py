"""The task that a seed gives in sme-rl, drawn as PyTorch's CPU generator draws it, without PyTorch."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

_LEAST_HIDDEN = 128
_BLOCK = 16  # PyTorch turns uniforms into normals in blocks of this many.


class DrawnTask(NamedTuple):
    initial_state: np.ndarray  # [states]
    transition_weights: np.ndarray  # [actions, states]
    transition_bias: np.ndarray  # [states]
    layers: tuple[np.ndarray, ...]  # The optimal policy's, each [inputs, outputs].


def layer_sizes(states: int, actions: int, complexity: int) -> list[tuple[int, int]]:
    hidden = max(states, actions, _LEAST_HIDDEN)
    return list(itertools.pairwise([states, *[hidden] * (complexity - 1), actions]))


@functools.lru_cache(maxsize=8)
def draw_task(seed: int, states: int, actions: int, complexity: int) -> DrawnTask:
    stream = _Stream(seed)
    initial_state = stream.uniforms(states)
    weights = stream.uniforms(actions * states).reshape(actions, states)
    bias = stream.uniforms(states)
    layers = tuple(
        math.sqrt(12) * _orthogonal(stream.normals(outputs * inputs).reshape(outputs, inputs)).T
        for inputs, outputs in layer_sizes(states, actions, complexity)
    )
    return DrawnTask(initial_state, weights / weights.sum(axis=1, keepdims=True), bias, layers)


class _Stream:
    def __init__(self, seed: int) -> None:
        self._generator = np.random.RandomState(seed)

    def _words(self, count: int) -> np.ndarray:
        return self._generator.randint(0, 2**32, count, np.uint32).astype(np.uint64)

    def uniforms(self, count: int) -> np.ndarray:
        return self._words(count) % 2**24 / 2**24

    def normals(self, count: int) -> np.ndarray:
        if count < _BLOCK:
            high, low = self._words(4 * math.ceil(count / 2)).reshape(-1, 2).T
            angles, radii = ((high << np.uint64(32) | low) % 2**53 / 2**53).reshape(-1, 2).T
            return _box_muller(radii, angles).T.ravel()[:count]
        values, whole = self.uniforms(count), count - count % _BLOCK
        values[:whole] = _normal_blocks(values[:whole])
        if whole < count:
            values[-_BLOCK:] = _normal_blocks(self.uniforms(_BLOCK))
        return values


def _normal_blocks(uniforms: np.ndarray) -> np.ndarray:
    radii, angles = uniforms.reshape(-1, 2, _BLOCK // 2).transpose(1, 0, 2)
    return _box_muller(radii, angles).transpose(1, 0, 2).ravel()


def _box_muller(radii: np.ndarray, angles: np.ndarray) -> np.ndarray:
    return np.sqrt(-2 * np.log1p(-radii)) * np.stack([np.cos(2 * np.pi * angles), np.sin(2 * np.pi * angles)])


def _orthogonal(normals: np.ndarray) -> np.ndarray:
    if normals.shape[0] < normals.shape[1]:
        return _orthogonal(normals.T).T
    q, r = np.linalg.qr(normals)
    return q * np.sign(np.diag(r))
