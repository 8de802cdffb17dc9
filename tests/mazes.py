"""Small discrete tasks whose optimal attack dynamic programming gives."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from gymnax.environments import environment, spaces

MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])


@struct.dataclass
class Cell(environment.EnvState):
    place: jax.Array


class Maze(environment.Environment):
    """Each cell of a grid pays its own reward. With chance `slip`, a move is replaced by a random one."""

    def __init__(self, seed, shape=(4, 4), slip=0.1, horizon=20):
        self.shape, self.slip, self.horizon = shape, slip, horizon
        self.rewards = np.random.default_rng(seed).uniform(0.2, 1, shape).astype(np.float32)
        self.cells = list(np.ndindex(shape))
        values = np.zeros(shape)
        for _ in range(horizon):
            values = (scores := self.scores(values)).max(-1)
        self.table = scores.argmax(-1)

    def scores(self, values):
        """The value of each action in each cell, if these are the cells' values after it."""
        after = np.clip(np.array(self.cells)[:, None] + MOVES, 0, np.array(self.shape) - 1)
        worth = (self.rewards + values)[after[..., 0], after[..., 1]].reshape(*self.shape, 4)
        return (1 - self.slip) * worth + self.slip * worth.mean(-1, keepdims=True)

    def policy(self, observation):
        """The best action of the nearest cell. It has no gradient."""
        y, x = jnp.clip(jnp.round(observation).astype(int), 0, np.array(self.shape) - 1)
        return jnp.asarray(self.table)[y, x]

    def least_return(self, reach):
        """Under the optimal attack that can show any cell up to `reach` away in each direction."""
        values, shifts = np.zeros(self.shape), list(itertools.product(range(-reach, reach + 1), repeat=2))
        for _ in range(self.horizon):
            scores = self.scores(values)
            for cell in self.cells:
                shown = np.clip(np.add(cell, shifts), 0, np.array(self.shape) - 1)
                values[cell] = scores[cell][self.table[shown[:, 0], shown[:, 1]]].min()
        return values[0, 0]

    @property
    def default_params(self):
        return environment.EnvParams(max_steps_in_episode=self.horizon)

    def reset_env(self, key, params):
        return jnp.zeros(2), Cell(time=0, place=jnp.zeros(2, int))

    def step_env(self, key, state, action, params):
        chance, other = jax.random.uniform(key, (2,))
        move = jnp.asarray(MOVES)[jnp.where(chance < self.slip, (4 * other).astype(int), action)]
        place = jnp.clip(state.place + move, 0, np.array(self.shape) - 1)
        reward = jnp.asarray(self.rewards)[place[0], place[1]]
        return place.astype(float), Cell(time=state.time + 1, place=place), reward, False, {}

    def get_obs(self, state, params=None, key=None):
        return state.place.astype(float)

    def action_space(self, params=None):
        return spaces.Discrete(4)

    def observation_space(self, params=None):
        return spaces.Box(0, max(self.shape) - 1, (2,))
