import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx

import jaxrobust as jxr

KEY = jax.random.key(0)
OBSERVATION = jnp.array([0.3, -0.2, 0.9])


def saved(policy, folder, env="Pendulum-v1"):
    return jxr.load_policy(jxr.save_policy(policy, folder, env))


def check_recurrent(policy, step, carry, folder):
    """The policy, and its saved copy, act as `step` does in a plain loop that starts each episode anew."""
    step, copy = jax.jit(step), saved(policy, folder)
    result = jxr.evaluate("Pendulum-v1", policy, episodes=2, horizon=4, record=2)
    for _, episode in result.trajectories.groupby("episode"):
        state, memory = carry, copy.start(KEY)
        for seen, action in zip(
            *(episode.filter(regex=f"^{x}").to_numpy() for x in ("seen", "action")), strict=True
        ):
            state, expected = step(state, seen)
            again, memory, _ = jax.jit(type(copy).act)(copy, memory, jxr.Percept(seen, action, 0.0, 0), KEY)
            np.testing.assert_allclose([action, again], [expected] * 2, atol=1e-5)


class ActorCritic(linen.Module):
    @linen.compact
    def __call__(self, x):
        x = linen.relu(linen.LayerNorm()(linen.Dense(8)(x)))
        return linen.Dense(2)(x), linen.Dense(1)(x)


@pytest.mark.slow
def test_linen_logits_are_greedy_by_default_and_sampled_on_request(tmp_path):
    network, observation = ActorCritic(), jnp.array([0.1, 0.2, -0.3, 0.4])
    variables = jax.jit(network.init)(KEY, observation)
    chances = jax.nn.softmax(jax.jit(network.apply)(variables, observation)[0])
    policy = jxr.from_network(network, variables["params"], call=lambda net, x: net(x)[0], logits=True)
    copy = saved(policy, tmp_path, "CartPole-v1")
    assert not any("Dense_2" in name for name in copy.params)  # The critic.
    for each in policy, copy:
        greedy, drawn = jax.jit(
            jax.vmap(lambda key, p=each: (p(observation, key), p.sampled()(observation, key)))
        )(jax.random.split(KEY, 4000))
        assert (greedy == chances.argmax()).all()
        assert abs(drawn.mean() - chances[1]) < 0.03
    assert jax.jit(policy.__call__)(observation * jnp.nan) == -1


@pytest.mark.slow
def test_linen_recurrent(tmp_path):
    class Recurrent(linen.Module):
        @linen.compact
        def __call__(self, carry, x):
            carry, x = linen.GRUCell(4)(carry, x)
            return carry, linen.Dense(1)(x)

    network, carry = Recurrent(), jnp.zeros(4)
    variables = jax.jit(network.init)(KEY, carry, OBSERVATION)
    policy = jxr.from_network(network, variables, carry=carry)
    check_recurrent(policy, lambda *xs: network.apply(variables, *xs), carry, tmp_path)


class Regularised(nnx.Module):
    def __init__(self, rngs):
        self.linear, self.dropout = nnx.Linear(3, 1, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
        self.norm = nnx.BatchNorm(3, rngs=rngs)

    def __call__(self, x):
        return self.linear(self.dropout(self.norm(x)))


@pytest.mark.slow
def test_nnx_runs_in_inference_mode_and_new_weights_compile_nothing(tmp_path, compilations):
    network = Regularised(nnx.Rngs(0))
    expected = network.linear(OBSERVATION / np.sqrt(1 + 1e-5))
    np.testing.assert_allclose(saved(network, tmp_path)(OBSERVATION), expected, rtol=1e-5)
    assert not network.dropout.deterministic
    first = jxr.evaluate("Pendulum-v1", network, episodes=2, horizon=4)
    network.linear.bias[...] += 1
    compilations.clear()
    second = jxr.evaluate("Pendulum-v1", network, episodes=2, horizon=4)
    assert not compilations
    assert first.summary["mean_return"][0] != second.summary["mean_return"][0]


@pytest.mark.slow
def test_nnx_recurrent(tmp_path):
    cell, carry = nnx.LSTMCell(3, 1, rngs=nnx.Rngs(0)), (jnp.zeros(1), jnp.zeros(1))
    check_recurrent(jxr.from_network(cell, carry=carry), lambda *xs: cell(*xs), carry, tmp_path)


@pytest.mark.slow
def test_equinox(tmp_path):
    eqx = pytest.importorskip("equinox")
    network = eqx.nn.Sequential([eqx.nn.MLP(3, 1, 8, 1, key=KEY), eqx.nn.Dropout(0.5)])
    np.testing.assert_allclose(
        saved(network, tmp_path / "a")(OBSERVATION), network.layers[0](OBSERVATION), 1e-5
    )

    def call(cell, hidden, observation):
        hidden = cell(observation, hidden)
        return hidden, hidden[:1]

    cell, carry = eqx.nn.GRUCell(3, 4, key=KEY), jnp.zeros(4)
    check_recurrent(
        jxr.from_network(cell, call=call, carry=carry), lambda *xs: call(cell, *xs), carry, tmp_path / "b"
    )


@pytest.mark.slow
def test_a_distribution_gives_its_mode_or_a_draw():
    distrax = pytest.importorskip("distrax")
    network = nnx.Linear(3, 2, rngs=nnx.Rngs(0))
    normal = jxr.from_network(network, call=lambda net, x: distrax.Normal(net(x), 0.5))
    np.testing.assert_allclose(normal(OBSERVATION), network(OBSERVATION))
    draws = jax.vmap(normal.sampled(), (None, 0))(OBSERVATION, jax.random.split(KEY, 4000))
    np.testing.assert_allclose(draws.std(0), 0.5, atol=0.03)
    choice = jxr.from_network(network, call=lambda net, x: distrax.Categorical(net(x)))
    assert (choice(OBSERVATION), choice(OBSERVATION * jnp.nan)) == (network(OBSERVATION).argmax(), -1)


class Counting(nnx.Module):
    def __init__(self):
        self.count = nnx.Variable(jnp.zeros(1))

    def __call__(self, x):
        self.count[...] += 1
        return self.count[...]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (ActorCritic, "needs its weights"),
        (Counting, "changes its own count"),
        (lambda: jxr.from_network(Counting(), {}), "Only a Linen module takes variables"),
        (lambda: jxr.from_network(jnp.tanh), "Expected a Flax, Equinox or PyTorch module"),
        (lambda: jxr.from_network(Counting(), call=lambda _, x: (x, x), logits=True), "one score for each"),
        (lambda: jxr.from_network(Counting(), call=lambda _, c, x: x, carry=0), r"return \(carry, output\)"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(jxr.InputError, match=message):
        jxr.evaluate("Pendulum-v1", make())
