"""PyTorch modules and their ONNX exports, against PyTorch and onnxruntime."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrobust as jxr

torch, runtime = pytest.importorskip("torch"), pytest.importorskip("onnxruntime")
nn = torch.nn

torch.set_num_threads(1)
pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::UserWarning"
)

ACTIVATIONS = (
    "CELU ELU GELU Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid Mish PReLU ReLU ReLU6 SELU SiLU"
)
ACTIVATIONS += " Sigmoid Softplus Softsign Tanh Tanhshrink"


class Normaliser(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.register_buffer("mean", torch.randn(shape))
        self.register_buffer("variance", torch.rand(shape) + 0.5)

    def forward(self, x):
        return torch.clamp((x - self.mean) / torch.sqrt(self.variance + 1e-8), -2, 2)


class Actor(nn.Module):
    """A random normaliser, convolutions, dense layers and recurrent core."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        pick = lambda *choices: choices[torch.randint(len(choices), ())]  # noqa: E731
        activation = lambda: getattr(nn, pick(*ACTIVATIONS.split()))()  # noqa: E731
        self.shape = pick((5,), (5,), (2, 11), (3, 9, 10))
        layers, rank = [pick(Normaliser(self.shape), nn.Identity())], len(self.shape) - 1
        if rank:
            kind = lambda name: getattr(nn, f"{name}{rank}d")  # noqa: E731
            options = pick(
                {"padding": "same"},
                {"padding": 2, "dilation": 2},
                {"stride": 2, "padding": 1},
                {"padding": 1, "padding_mode": "reflect"},
            )
            layers += [
                kind("Conv")(self.shape[0], 4, 3, **options),
                pick(kind("BatchNorm")(4), nn.GroupNorm(2, 4)),
                activation(),
            ]
            layers += [kind("Conv")(4, 4, 2, groups=2, bias=False)]
            pooling = {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": pick(True, False)}
            layers += [
                pick(kind("MaxPool")(**pooling), kind("AvgPool")(**pooling), kind("AdaptiveAvgPool")(1)),
                nn.Flatten(),
            ]
        width = nn.Sequential(*layers).eval()(torch.zeros(1, *self.shape)).shape[1]
        for size in pick([7], [6, 7]):
            layers += [nn.Linear(width, size, bias=pick(True, False)), activation()]
            layers += [pick(nn.LayerNorm(size), nn.BatchNorm1d(size), nn.Dropout(), nn.Softmax(-1))]
            width = size
        self.body, self.head = nn.Sequential(*layers), nn.Linear(7, 2)
        self.core = pick(None, nn.LSTM(7, 7, 2), nn.GRU(7, 7), nn.LSTMCell(7, 7), nn.GRUCell(7, 7))
        depth = [self.core.num_layers] if isinstance(self.core, nn.RNNBase) else []
        count = 0 if self.core is None else 1 + isinstance(self.core, nn.LSTM | nn.LSTMCell)
        self.first = [torch.zeros(*depth, 1, 7) for _ in range(count)]
        for buffer in self.buffers():
            buffer += torch.rand(buffer.shape).to(buffer.dtype)
        self.eval()

    def forward(self, x, *state):
        x = self.body(x)
        if state:
            given, is_cell = state if len(state) > 1 else state[0], isinstance(self.core, nn.RNNCellBase)
            state = self.core(x, given) if is_cell else self.core(x[None], given)[1]
            state = state if isinstance(state, tuple) else (state,)
            x = state[0] if is_cell else state[0][-1]
        return self.head(x), *state


def rolled(policy, observations):
    memory, actions = policy.start(jax.random.key(0)), []
    for step, observation in enumerate(observations):
        action, memory, _ = policy.act(memory, jxr.Percept(observation, None, None, step), None)
        actions.append(action)
    return jnp.stack(actions)


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.slow] * (n > 1)) for n in range(30)])
def test_random_networks_agree_with_pytorch_and_onnxruntime_in_value_and_gradient(seed, tmp_path):
    actor, path = Actor(seed), tmp_path / "policy.onnx"
    observations = torch.randn(3, *actor.shape, requires_grad=True)
    options = (
        {"dynamo": True, "verbose": False}
        if seed % 3 == 2
        else {"dynamo": False, "opset_version": 11 + seed % 10}
    )
    torch.onnx.export(actor, (observations[:1], *actor.first), path, **options)
    session, actions, served = runtime.InferenceSession(path), [], []
    state, kept = actor.first, [x.numpy() for x in actor.first]
    for observation in observations:
        action, *state = actor(observation[None], *state)
        feeds = zip(session.get_inputs(), [observation[None].detach().numpy(), *kept], strict=True)
        answer, *kept = session.run(None, {port.name: x for port, x in feeds})
        actions, served = [*actions, action], [*served, answer]
    torch.cat(actions).square().sum().backward()

    def call(net, state, x):
        action, *state = net(x, *state)
        return state, action

    direct = jxr.from_network(actor, carry=actor.first, call=call)
    for policy in jxr.load_policy(path), direct:
        both = jax.value_and_grad(lambda x, p=policy: (jnp.square(y := rolled(p, x)).sum(), y), has_aux=True)
        (_, ours), gradient = jax.jit(both)(observations.detach().numpy())
        np.testing.assert_allclose(ours, torch.cat(actions).detach(), atol=1e-5)
        np.testing.assert_allclose(ours, np.concatenate(served), atol=1e-5)
        np.testing.assert_allclose(gradient, observations.grad, atol=1e-5, rtol=1e-5)


def steps_of(env, policy):
    steps = jxr.evaluate(env, policy, episodes=4, horizon=8, record=4).trajectories
    return torch.tensor(steps.filter(regex="^seen").to_numpy()), steps.filter(regex="^action").to_numpy()


def mlp(inputs, outputs):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Dropout(), nn.Linear(8, outputs))


class CleanAgent(nn.Module):
    """As CleanRL's, whose `forward` is not the action."""

    def __init__(self):
        super().__init__()
        self.actor, self.critic = mlp(4, 2).eval(), mlp(4, 1)
        self.last = self.critic(torch.zeros(1, 4))

    def distribution(self, x):
        return torch.distributions.Categorical(logits=self.actor(20 * x))


def test_a_module_goes_straight_into_a_study_as_it_is_now_and_is_left_as_it_was():
    module = mlp(3, 1)
    for _ in range(2):
        seen, actions = steps_of("Pendulum-v1", module.train())
        assert module.training
        np.testing.assert_allclose(actions, module.eval()(seen).detach(), atol=1e-5)
        module[0].weight.data *= -1


@pytest.mark.slow
def test_call_picks_a_distribution_whose_logits_are_sampled_attacked_and_saved(tmp_path):
    agent = CleanAgent()
    policy = jxr.from_network(agent, call=lambda net, x: net.distribution(x))
    for each in policy, jxr.load_policy(jxr.save_policy(policy, tmp_path, "CartPole-v1")):
        seen, actions = steps_of("CartPole-v1", each)
        np.testing.assert_array_equal(actions[:, 0], agent.distribution(seen).mode)
    assert jxr.evaluate("CartPole-v1", policy.sampled(), episodes=2).settings["actions"] == "sampled"
    assert not jxr.evaluate("CartPole-v1", policy, jxr.ObservationAttack(1), episodes=20).summary[
        "no_effect"
    ][1]


class Exported(nn.Module):
    """As Isaac Lab exports a recurrent actor, with its state in buffers."""

    def __init__(self):
        super().__init__()
        self.rnn, self.actor = nn.LSTM(3, 4), mlp(4, 1)
        self.register_buffer("hidden", torch.zeros(1, 1, 4))
        self.register_buffer("cell", torch.zeros(1, 1, 4))

    def forward(self, x):
        x, (hidden, cell) = self.rnn(x.unsqueeze(0), (self.hidden, self.cell))
        self.hidden[:] = hidden
        self.cell[:] = cell
        return self.actor(x.squeeze(0))

    @torch.jit.export
    def reset(self):
        self.hidden[:] = 0.0
        self.cell[:] = 0.0


@pytest.mark.slow
@pytest.mark.parametrize("make", [Exported, lambda: mlp(3, 1)])
def test_torchscript_runs_only_when_asked_and_its_own_state_starts_afresh(make, tmp_path):
    from torch.jit._script import script  # To write what older releases of PyTorch wrote.

    module = make().eval().requires_grad_(False)
    module(torch.ones(1, 3))
    (scripted := script(module)).save(path := tmp_path / "policy.pt")
    with pytest.raises(jxr.InputError, match=r"TorchScript.*run_code=True"):
        jxr.load_policy(path)
    for policy in module, scripted, jxr.load_policy(path, "Pendulum-v1", run_code=True):
        seen, actions = steps_of("Pendulum-v1", policy)
        for step, (observation, action) in enumerate(zip(seen, actions, strict=True)):
            getattr(module, "reset", list)() if step % 8 == 0 else None
            np.testing.assert_allclose(action, module(observation[None])[0], atol=1e-5)


@pytest.mark.slow
def test_an_exported_program_runs_only_when_asked(tmp_path):
    module = mlp(3, 1).eval().requires_grad_(False)
    torch.export.save(torch.export.export(module, (torch.ones(1, 3),)), path := tmp_path / "policy.pt2")
    with pytest.raises(jxr.InputError, match=r"exported program.*run_code=True"):
        jxr.load_policy(path)
    seen, actions = steps_of("Pendulum-v1", jxr.load_policy(path, "Pendulum-v1", run_code=True))
    np.testing.assert_allclose(actions, module(seen), atol=1e-5)


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "message"),
    [
        (Calling(lambda x: x[:, :1] if x[0, 2] > 0 else -x[:, :1]), "acts differently.*torch.where"),
        (Calling(lambda x: x[:, :1] * x[0, 2].item()), "acts differently"),
        (Calling(lambda x: x[:, :1] + torch.randn(1)), "two answers"),
        (Calling(lambda x: (x[:, :1], x[:, 1:2])), "Several of its outputs.*call="),
        (Calling(lambda x: x.cumsum(1)[:, 2:]), "operation CumSum"),
        (nn.LSTM(3, 1), "is recurrent.*carry="),
        (mlp(5, 1), r"on a batch of one observation float32\[3\]"),
        (mlp(3, 1).state_dict(), "not the network that they belong to"),
    ],
)
def test_what_would_act_differently_is_refused(module, message):
    with pytest.raises(jxr.InputError, match=message):
        jxr.evaluate("Pendulum-v1", module)


@pytest.mark.parametrize("zipped", [True, False])
def test_files_of_weights_and_of_pickled_modules(zipped, tmp_path):
    for name, content in {"weights.pt": {"model": mlp(3, 1).state_dict()}, "whole.pt": mlp(3, 1)}.items():
        torch.save(content, tmp_path / name, _use_new_zipfile_serialization=zipped)
    with pytest.raises(jxr.InputError, match="load_state_dict"):
        jxr.load_policy(tmp_path / "weights.pt", run_code=True)
    with pytest.raises(jxr.InputError, match=r"pickled module.*run_code=True"):
        jxr.load_policy(tmp_path / "whole.pt")
    action = jxr.load_policy(tmp_path / "whole.pt", run_code=True)(np.ones(3))
    assert action == pytest.approx(mlp(3, 1).eval()(torch.ones(3)).item(), abs=1e-5)
