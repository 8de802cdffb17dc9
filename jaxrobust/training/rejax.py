"""Training with rejax: its environments, its training states as policies, and robustness as it learns."""

import collections
import dataclasses
import math
import types
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxrobust.core.aliases import Env, Params
from jaxrobust.core.calls import Call
from jaxrobust.core.draws import checked_seed
from jaxrobust.core.errors import InputError, blaming, invalid, unknown, whole_number
from jaxrobust.envs.registry import resolve
from jaxrobust.policies.policy import Policy, best_choice
from jaxrobust.results.training import TrainingResult
from jaxrobust.studies.evaluate import rollout

ALGORITHMS = ("dqn", "iqn", "ppo", "pqn", "sac", "td3")
MOST_SEEDS = 4096
_TRACKED_EPISODES = 128
_MOST_ENTRIES = 64
_MOST_EXCESS = 0.05  # The share of the steps that completing the last update may add.

Track = Callable[[Policy], Mapping[str, Any]]


class RejaxEnvironment:
    """A gymnax environment with the five-valued `step` that rejax expects."""

    def __init__(self, env: Env, params: Params = None) -> None:
        adapter, self.default_params = resolve(env, params)
        self.env, self.name = adapter.pure("training").env, adapter.name
        self.reset, self.action_space = self.env.reset, self.env.action_space
        self.observation_space = self.env.observation_space

    def step(self, key: jax.Array, state: Any, action: Any, params: Any) -> tuple[Any, ...]:
        observation, state, reward, terminated, truncated, info = self.env.step(key, state, action, params)
        return observation, state, jnp.reshape(reward, ()), terminated | truncated, info

    def __deepcopy__(self, memo: Any) -> "RejaxEnvironment":
        return self  # rejax copies its configuration, which would copy a whole plume.


def from_rejax(algorithm: Any, state: Any) -> Policy:
    """A rejax training state as a greedy policy on raw observations. `sampled()` acts as `make_act` does.

    A state from `vmap` over seeds gives a stack of policies, for `unstack()`.
    """
    trained = next((name for name in ("actor_ts", "q_ts") if hasattr(state, name)), None)
    if not hasattr(algorithm, "make_act") or trained is None:
        raise InputError(
            "from_rejax takes an algorithm, then the first of the two values that its train gives."
        )
    params = {"network": getattr(state, trained).params}
    if algorithm.normalize_observations:
        params |= {"mean": state.obs_rms_state.mean, "var": state.obs_rms_state.var}
    network = algorithm.actor if trained == "actor_ts" else algorithm.agent
    method = _greedy_method(network)

    def output(params: Any, observation: Any) -> jax.Array:
        observation = jnp.asarray(observation, float)
        if "mean" in params:
            observation = algorithm.normalize_obs(types.SimpleNamespace(**params), observation)
        return network.apply(params["network"], observation[None], method=method)[0]

    def greedy(params: Any, observation: Any, key: jax.Array) -> jax.Array:
        values = output(params, observation)
        return best_choice(values) if algorithm.discrete else values

    def sample(params: Any, observation: Any, key: jax.Array) -> jax.Array:
        parts = {trained: types.SimpleNamespace(params=params["network"])}
        state = types.SimpleNamespace(obs_rms_state=types.SimpleNamespace(**params), **parts)
        action = algorithm.make_act(state)(jnp.asarray(observation, float), key)
        chosen = greedy(params, observation, key)
        return jnp.where(chosen < 0, chosen, action) if algorithm.discrete else action.reshape(chosen.shape)

    return Policy(
        greedy, params, output if algorithm.discrete else None, type(algorithm).__name__.lower(), sample
    )


def train(
    algorithm: str,
    env: Env,
    *,
    params: Any = None,
    seeds: int = 1,
    seed: int = 0,
    track: Track | None = None,
    **config: Any,
) -> tuple[list[Policy], TrainingResult]:
    """Train with rejax, all seeds in one compiled call. Returns their policies, and what was tracked.

    Args:
        algorithm: ppo, sac, td3, dqn, iqn or pqn.
        env: An id or a gymnax environment, such as `wrap` gives.
        params: The environment's parameters, or a dict of changes to its defaults.
        seeds: How many agents to train.
        seed: Chooses their random draws.
        track: A JAX function from the greedy policy to a dict of numbers, run every `eval_freq` steps.
            By default, the mean return of 128 episodes.
        config: rejax's own settings, such as `total_timesteps` and `eval_freq`.
    """
    count = whole_number("seeds", seeds, most=MOST_SEEDS)
    key = jax.random.key(checked_seed(seed))
    adapted = RejaxEnvironment(env, params)

    def mean_return(policy: Policy) -> dict[str, jax.Array]:
        episodes = rollout(key, adapted.env, adapted.default_params, policy, episodes=_TRACKED_EPISODES)
        return {"return": episodes.episode_return.mean()}

    def tracked(state: Any) -> Any:
        with blaming("track"):
            return jnp.asarray(state.global_step), _figures(
                (track or mean_return)(from_rejax(trainer, state))
            )

    def run(number: jax.Array) -> Any:
        """As rejax's `train`, which would round each stretch between evaluations up to whole updates."""

        def stretch(state: Any, updates: Any) -> Any:
            state = jax.lax.fori_loop(0, updates, lambda _, state: trainer.train_iteration(state), state)
            return state, tracked(state)

        state, history = jax.lax.scan(stretch, trainer.init_state(jax.random.fold_in(key, number)), schedule)
        return from_rejax(trainer, state), history

    with blaming("rejax"):
        trainer = _create(algorithm, adapted, config)
        schedule = _schedule(trainer, "total_timesteps" in config)
        with Call().tracing():
            traced = jax.jit(jax.vmap(run)).trace(numbers := np.arange(count, dtype=np.int32))
        policies, (steps, figures) = traced.lower().compile()(numbers)
    columns = {name: np.ravel(values).astype(float) for name, values in figures.items()}
    history = pd.DataFrame(
        {"train_seed": np.arange(count).repeat(steps.shape[1]), "step": np.ravel(steps), **columns}
    )
    settings = {
        "env": adapted.name,
        "policy": policies.name,
        "seed": int(seed),
        "config": repr(config),
    }
    return policies.unstack(), TrainingResult.of(history, settings)


def _create(name: Any, env: RejaxEnvironment, config: dict[str, Any]) -> Any:
    if str(name).lower() not in ALGORITHMS:
        raise unknown("algorithm", name, ALGORITHMS)
    try:
        import rejax
    except ModuleNotFoundError:
        raise InputError('Training needs rejax: pip install "jaxrobust[rejax]".') from None
    kind = rejax.get_algo(name.lower())
    counts = {field.name for field in dataclasses.fields(kind) if field.type is int}
    config = {
        key: whole_number(key, x, least=int(key != "fill_buffer")) if key in counts else x
        for key, x in config.items()
    }
    return kind.create(env=env, **config)


def _schedule(trainer: Any, is_asked: bool) -> np.ndarray:
    """The updates before each evaluation."""
    asked, size = trainer.total_timesteps, trainer.num_envs * getattr(trainer, "num_steps", 1)
    if is_asked and (total := math.ceil(asked / size) * size) > (1 + _MOST_EXCESS) * asked:
        raise invalid(
            "total_timesteps",
            f"must be a multiple of an update's {size:,} steps, such as {total:,}, not {asked:,}",
        )
    marks = np.unique(
        np.ceil(np.r_[np.arange(0, asked, max(trainer.eval_freq, size)), asked] / size).astype(int)
    )
    return np.diff(marks, prepend=0)[int(trainer.skip_initial_evaluation) :]


def _figures(tracked: Any) -> Mapping[str, jax.Array]:
    """A column for each number, in the user's order. An array's entries are `name_0`, `name_1` and so on."""
    if not isinstance(tracked, Mapping) or not tracked or {"step", "train_seed"} & tracked.keys():
        raise InputError("track must return a dict of numbers, with names other than step and train_seed.")
    figures = collections.OrderedDict[str, jax.Array]()
    for name, value in tracked.items():
        if np.size(value) > _MOST_ENTRIES:
            raise InputError(f"track's {name!r} has more than {_MOST_ENTRIES} numbers. Return its mean, say.")
        for index in np.ndindex(np.shape(value)):
            figures["_".join(map(str, [name, *index]))] = jnp.asarray(value)[index]
    return figures


def _greedy_method(network: Any) -> Callable[[Any, jax.Array], jax.Array]:
    """Gives the likeliest continuous action, or the scores of discrete ones."""
    for kind in type(network).__mro__:
        if kind.__name__ in _GREEDY:
            return _GREEDY[kind.__name__]
    raise InputError(
        f"The greedy action of a {type(network).__name__} is not known. Use from_network or Policy."
    )


_GREEDY: dict[str, Callable[[Any, jax.Array], jax.Array]] = {
    "DeterministicPolicy": lambda net, x: net(x),
    "DiscretePolicy": lambda net, x: net._action_dist(x).logits,
    "DiscreteQNetwork": lambda net, x: net(x),
    "DuelingQNetwork": lambda net, x: net(x),
    "GaussianPolicy": lambda net, x: jnp.clip(net._action_dist(x).loc, *net.action_range),
    # Its values are a mean over drawn quantiles, which a fixed key makes the same on every step.
    "ImplicitQuantileNetwork": lambda net, x: net.q(x, jax.random.key(0)),
    "SquashedGaussianPolicy": lambda net, x: (
        net.action_loc + net.action_scale * jnp.tanh(net._action_dist(x).loc)
    ),
}
