"""TorchScript files, against what torch makes of them."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import distill
from distill import InputError
from tests.importers.test_libraries import LIBRARIES, play

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")
OBSERVATIONS = np.random.default_rng(0).normal(0, 3, (6, 3)).astype(np.float32)
FILE = Path("policy.pt")
MLP = LIBRARIES / "torchscript/rsl_rl-6.1.0/mlp.pt"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def save(module, way="script", shape=(1, 3)):
    with torch.no_grad():
        if way == "trace":
            torch.jit.trace(module.eval(), torch.ones(shape), check_trace=False).save(FILE)
        elif way == "freeze":
            torch.jit.freeze(torch.jit.script(module.eval())).save(FILE)
        else:
            torch.jit.script(module.train(way == "training")).save(FILE)
    return FILE


@torch.no_grad()
def torchs_actions(path, observations=OBSERVATIONS, shape=(1, -1)):
    module = torch.jit.load(path).eval()
    return np.array([module(torch.tensor(x).view(shape)).numpy().ravel() for x in observations])


def assert_acts_as_torch(path, observations=OBSERVATIONS, shape=(1, -1)):
    actions = play(policy := distill.load_policy(path), observations)
    expected = torchs_actions(path, observations, shape)
    np.testing.assert_allclose(actions.reshape(expected.shape), expected, atol=1e-4)
    return policy


def assert_refused(path, reason):
    with pytest.raises(InputError, match=f"is TorchScript that .*{reason}.*ONNX"):
        distill.load_policy(path)


def mlp(*middle, last=(), inputs=3):
    return nn.Sequential(nn.Linear(inputs, 4), *middle, nn.Linear(4, 4), *last)


class Written(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.a, self.b = function, nn.Linear(3, 4), nn.Linear(4, 4)
        self.register_buffer("k", torch.rand(3) + 0.5)

    def forward(self, x):
        return self.function(self, x)


def with_forward(body):
    """A small file whose forward has this text. Its module has `mlp` and `obs_normalizer`."""
    with zipfile.ZipFile(MLP) as source, zipfile.ZipFile(FILE, "w") as out:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith("mlp_model.py"):
                lines = "".join(f"    {line}\n" for line in body)
                content = f"class _TorchMLPModel(Module):\n  def forward(self, x):\n{lines}"
            out.writestr(name, content)
    return FILE


ACTIVATIONS = [
    *(nn.ELU(inplace=True), nn.ReLU(), nn.Tanh(), nn.SiLU(), nn.LeakyReLU(), nn.SELU(), nn.GELU()),
    *(nn.GELU("tanh"), nn.Sigmoid(), nn.Softplus(), nn.Softsign(), nn.Mish(), nn.CELU()),
]


@pytest.mark.parametrize("way", ["script", "trace"])
@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_each_activation_as_one_reused_object(activation, way):
    assert_acts_as_torch(save(mlp(activation, nn.Linear(4, 4), activation), way))


@pytest.mark.parametrize("way", ["script", "trace", "freeze"])
def test_flatten_batch_norm_dropout_and_a_last_tanh_or_clip(way):
    norm = nn.BatchNorm1d(3)
    norm(torch.randn(9, 3) * 5 + 20)
    for last in (nn.Tanh(), nn.Hardtanh(-0.1, 0.2)):
        module = nn.Sequential(nn.Flatten(), norm, mlp(nn.ELU(), nn.Dropout(), last=[last]))
        assert assert_acts_as_torch(save(module, way)).format == "torchscript"


FOLLOWED = {
    "scaled": lambda m, x: 1 - 2.5 * m.b(m.a(x * m.k).relu()) / 3,
    "normalised": lambda m, x: m.a(((x - m.k) / (m.k + 0.1).sqrt()).clamp(-2, 2)),
    "skips a child": lambda m, x: m.a(x),
    "one layer twice": lambda m, x: m.b(m.b(m.a(x).tanh()).tanh()),
    "first half": lambda m, x: m.a(x).chunk(2, -1)[0].tanh() * 2 + 1,
    "written-out SiLU": lambda m, x: m.b((y := m.a(x)) * y.sigmoid()),
    "in place": lambda m, x: (y := m.a(x), y.relu_(), m.b(y))[2],
    "on a copy": lambda m, x: (y := m.a(x), y.clone().relu_(), m.b(y))[2],
    "matmul": lambda m, x: x.float().view(x.size(0), -1) @ m.a.weight.T + m.a.bias,
    "min and max": lambda m, x: m.a(torch.max(-m.k, torch.minimum(x, m.k).type_as(m.k))),
    "argmax": lambda m, x: m.a(x).softmax(-1).argmax(1),
}
BRANCHED = {
    "mixed activations": lambda m, x: m.b(m.b(m.a(x).tanh()).relu()),
    "skip connection": lambda m, x: (y := m.a(x)) + m.b(y),
    "the last outputs": lambda m, x: m.a(x)[:, 2:],
    "layer norm": lambda m, x: m.b(functional.layer_norm(m.a(x), [4], m.a.bias, m.b.bias, 0.1)),
    "abs": lambda m, x: m.a(x).abs(),
    "a gate in logarithms": lambda m, x: m.a(x).log_softmax(-1)[:, :1] * m.b(m.a(x)),
    "a gate": lambda m, x: m.a(x).softmax(-1)[:, :1] * m.b(m.a(x)),
    "an estimator": lambda m, x: m.b(
        torch.cat([x[:, -1:], functional.normalize(m.a(x)[:, 1:3], dim=-1), m.k[None, :1]], 1)
    ),
    "interleaved": lambda m, x: torch.cat([m.a(x).view(1, 2, 2), x[:, :2, None]], 2).flatten(1),
    "written-out norm": lambda m, x: (y := m.a(x)) / (y.pow(2).mean(-1, True) + 0.1).sqrt(),
}
REFUSED = {
    "alpha = 0.5": lambda m, x: m.b(functional.elu(m.a(x), 0.5)),
    "negative_slope = 0.2": lambda m, x: m.b(functional.leaky_relu(m.a(x), 0.2)),
    "through a view": lambda m, x: (y := m.a(x), y[:, :2].mul_(2), y)[2],
    "torch.randn_like": lambda m, x: (y := m.a(x)) + torch.randn_like(y),
    "torch.max over an axis": lambda m, x: m.a(x).max(1)[0],
    "other than float32": lambda m, x: m.a(x).long(),
    "2 results": lambda m, x: (m.a(x), m.b(m.a(x))),
    "discrete actions": lambda m, x: ((y := m.a(x)) + m.b(y)).argmax(1),
    "several parts": lambda m, x: m.a(x).view(1, 2, 2).sum(-1),
    "not over all": lambda m, x: m.a(x).view(1, 2, 2).argmax(-1),
    "between steps in k": lambda m, x: (y := m.a(x + m.k), m.k.copy_(x[0]), y)[2],
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_forward_is_followed(name):
    assert_acts_as_torch(save(Written(FOLLOWED[name]), "trace"))


@pytest.mark.parametrize("name", BRANCHED)
def test_what_is_no_chain_acts_as_torch_does(name):
    policy = assert_acts_as_torch(save(Written(BRANCHED[name]), "trace"))
    assert "no plain chain" in policy.kind


def test_a_file_that_only_slices_its_input_takes_the_size_that_the_user_gives():
    module = Written(lambda m, x: m.b(torch.cat([m.a(x[:, :3])[:, :2], x[:, -2:]], 1)))
    assert_refused(path := save(module, "trace", (1, 7)), "--assume inputs=N")
    observations = torch.randn(5, 7)
    actions, _ = distill.load_policy(path, assume={"inputs": 7}).predict(observations.numpy())
    np.testing.assert_allclose(actions, module(observations).detach(), atol=1e-5)


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_be_followed_is_refused(reason):
    assert_refused(save(Written(REFUSED[reason]), "trace"), reason)


def test_an_observation_with_no_batch_axis():
    path = save(Written(lambda m, x: m.a(x)[:2]), "trace", (3,))
    assert_acts_as_torch(path, shape=(3,))


def test_a_file_with_no_linear_layer_is_refused_by_the_layer_that_it_has():
    assert_refused(save(nn.Conv2d(1, 1, 3)), "torch.conv2d")


class Converting(nn.Linear):
    def __init__(self, dtype):
        super().__init__(3, 2)
        self.device, self.example = torch.device("cpu"), torch.zeros(1, dtype=dtype)

    def forward(self, x):
        x = x.to(self.device).to(self.example.dtype).float()
        return functional.linear(x, self.weight, self.bias)


def test_a_conversion_to_another_tensors_type_must_keep_fractions():
    assert_acts_as_torch(save(Converting(torch.float64)))
    assert_refused(save(Converting(torch.int64)), "may not hold floats")


def test_a_renamed_file_of_cuda_tensors():
    expected = torchs_actions(save(Converting(torch.float32)))
    with zipfile.ZipFile(FILE) as source, zipfile.ZipFile("walk.jit", "w") as out:
        for name in source.namelist():
            out.writestr(name, source.read(name).replace(b"\3\0\0\0cpu", b"\6\0\0\0cuda:0"))
    assert b"cuda:0" in Path("walk.jit").read_bytes()
    actions = play(distill.load_policy("walk.jit"), OBSERVATIONS)
    np.testing.assert_allclose(actions, expected, atol=1e-4)


def test_a_last_softmax_gives_the_likeliest_action():
    path = save(mlp(nn.ReLU(), last=[nn.Softmax(-1)]))
    assert list(play(distill.load_policy(path), OBSERVATIONS)) == [*torchs_actions(path).argmax(1)]


class ELU(nn.Module):
    def forward(self, x, scale: float = 2.0):
        with torch.no_grad():
            return scale * torch.tanh(x)


def test_a_class_name_proves_nothing():
    assert assert_acts_as_torch(save(mlp(ELU()))).architecture.activation == "tanh"


def doubled(module, inputs: tuple[torch.Tensor], output):
    return 2 * output


def test_hooks_are_followed_or_refused():
    (layer := nn.Linear(3, 2)).register_forward_hook(doubled)
    assert_acts_as_torch(save(nn.Sequential(layer)))
    assert_refused(save(layer), "hooks")


def test_training_mode_is_mentioned_only_where_it_matters(caplog):
    caplog.set_level("INFO", "distill")
    assert_acts_as_torch(save(mlp(nn.ELU(), nn.Dropout(0.0)), "training"))
    assert not caplog.records
    assert_acts_as_torch(save(mlp(nn.ELU(), nn.Dropout()), "training"))
    assert "taken to be used after eval()" in caplog.text


class Recurrent(nn.Module):
    """It keeps its state as Isaac Lab's and legged_gym's exporters do."""

    def __init__(self, cell=None, fault=""):
        super().__init__()
        self.cell, self.actor = cell or nn.LSTM(3, 4, 2), mlp(nn.ELU(), inputs=4)
        self.register_buffer("h", torch.zeros(2, 1, 4))
        self.register_buffer("c", torch.zeros(2, 1, 4))
        self.fault = fault

    def forward(self, x):
        y, (h, c) = self.cell(x.unsqueeze(0), (self.h, self.c))
        if self.fault == "swapped":
            h, c = c, h
        if self.fault == "decays":
            h = torch.tanh(h)
        self.h[:] = h
        if self.fault == "one layer":
            self.c[0] = c[0]
        elif self.fault != "dropped":
            self.c[:] = c
        if self.fault == "first layer's":
            y = h[:1]
        if self.fault == "cell state":
            y = c[1:]
        return self.actor(y.squeeze(0))


class Assigning(Recurrent):
    def __init__(self):
        super().__init__(nn.GRU(4, 4, 2, bias=False, batch_first=True))
        self.encoder = nn.Linear(3, 4)

    def forward(self, x):
        _, h = self.cell(functional.elu(self.encoder(x)).unsqueeze(1), self.h)
        self.h = h.detach()
        return self.actor(h[-1])


class Exporter(Recurrent):
    """As in Isaac Lab: a normaliser comes first, and forward is chosen when it is built."""

    def __init__(self):
        super().__init__(nn.GRU(3, 4, 2))
        self.mean, self.sigma = torch.randn(1, 3), torch.rand(1, 3)
        self.forward = self.forward_gru

    def forward_gru(self, x):
        y, h = self.cell(((x - self.mean) / (self.sigma + 0.01)).unsqueeze(0), self.h)
        self.h[:] = h
        return self.actor(y.squeeze(0))


class OneCell(Recurrent):
    def __init__(self):
        super().__init__(nn.LSTMCell(3, 4))
        self.h, self.c = torch.zeros(1, 4), torch.zeros(1, 4)

    def forward(self, x):
        self.h, self.c = self.cell(x, (self.h, self.c))
        return self.actor(self.h)


class Forgetting(Recurrent):
    def forward(self, x):
        return self.actor(self.cell(x.unsqueeze(0))[0][0])


class History(nn.Module):
    def __init__(self):
        super().__init__()
        self.actor = nn.Linear(6, 2)
        self.register_buffer("past", torch.zeros(1, 6))

    def forward(self, x):
        self.past[:, :3] = self.past[:, 3:].clone()
        self.past[:, 3:] = x
        return self.actor(self.past)


class Resetting(Recurrent):
    def __init__(self, first):
        super().__init__()
        self.first = first

    @torch.jit.export
    def reset(self):
        self.h[:] = self.first
        self.c.zero_()


@pytest.mark.parametrize("kind", [Recurrent, Assigning, Exporter, OneCell])
def test_state_in_buffers_becomes_memory(kind):
    assert assert_acts_as_torch(save(kind())).architecture.memory


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (Forgetting, "not kept for the next step"),
        (History, "between steps in past"),
        (lambda: Recurrent(fault="dropped"), "not kept for the next step"),
        (lambda: Recurrent(fault="swapped"), "back unchanged in h"),
        (lambda: Recurrent(fault="decays"), "state"),
        (lambda: Recurrent(fault="one layer"), "between steps in c"),
        (lambda: Recurrent(fault="first layer's"), "picks out"),
        (lambda: Recurrent(fault="cell state"), "not the output"),
        (lambda: Resetting(0.5), "from a state that is not zero"),
    ],
)
def test_other_uses_of_state_are_refused(make, reason):
    assert_refused(save(make()), reason)


@pytest.mark.parametrize("has_reset", [True, False])
def test_state_left_from_a_run_is_dropped(has_reset, caplog):
    module = Resetting(0.0) if has_reset else Recurrent()
    expected = torchs_actions(save(module))
    module.h += 1
    actions = play(distill.load_policy(save(module)), OBSERVATIONS)
    np.testing.assert_allclose(actions, expected, atol=1e-4)
    assert ("--assume initial_state=zero" in caplog.text) != has_reset


class ResettingAtRandom(Recurrent):
    @torch.jit.export
    def reset(self):
        self.h.normal_()


def test_a_reset_that_cannot_be_followed_is_warned_of(caplog):
    assert_acts_as_torch(save(ResettingAtRandom()))
    assert "cannot follow its reset" in caplog.text


class WritesOnLoading(nn.Linear):
    @torch.jit.export
    def __getstate__(self):
        return self.weight, self.bias, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[torch.Tensor, torch.Tensor, bool]):
        self.weight, self.bias, self.training = state
        torch.save(state[0], "effect")


class WritesOnActing(nn.Linear):
    def forward(self, x):
        torch.save(x, "effect")
        return functional.linear(x, self.weight, self.bias)


@pytest.mark.parametrize(
    ("kind", "reason"), [(WritesOnLoading, "__setstate__"), (WritesOnActing, "torch.save")]
)
def test_its_code_has_no_effect(kind, reason):
    assert_refused(save(kind(3, 2)), reason)
    assert not Path("effect").exists()
    torchs_actions(FILE)
    assert Path("effect").exists()


def test_python_in_its_code_or_pickle_has_no_effect():
    assert_refused(with_forward(['return open("effect", "w")']), "open")
    with zipfile.ZipFile(FILE, "w") as out:
        for name in ("data", "constants"):
            out.writestr(f"policy/{name}.pkl", b"cos\nmkdir\n(Veffect\ntR.")
    assert_refused(FILE, "root")
    assert not Path("effect").exists()


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (["return (self).forward(x)"], "nested beyond the limit"),
        (["return x" + ".a" * 100_000], "cannot parse"),
        (["return " + "-" * 100_000 + "x"], "cannot parse"),
        (["pass"] * 40_000, "limit of 256 KiB"),
        (["x = torch.neg(x)"] * 600, "limit of 500 operations"),
        (["while True: pass"], "loop"),
        (["n = 3", *["n = torch.mul(n, n)"] * 99], "torch.mul"),
        (["a, b = 1, 1", *["a, b = (a, a), (b, b)"] * 99, "torch.eq(a, b)"], "torch.eq"),
        (["torch.zeros([99999, 99999, 99999])"], "limit of .* values"),
        (["if bool(x): pass"], "tests the values"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_work_is_bounded(body, reason):
    assert_refused(with_forward(body), reason)


def test_calls_that_multiply_are_bounded():
    lines = ["return (self).f0(x)"]
    for n in range(25):
        lines[-1] += f"\n  def f{n}(self, x):"
        lines += [f"(self).f{n + 1}(x)"] * 2 if n < 24 else ["pass"]
    assert_refused(with_forward(lines), "limit of .* expressions")


@pytest.mark.parametrize(
    "name",
    [
        "teachers/public/isaac-go2/exported/policy.pt",
        "teachers/public/booster-t1/T1.pt",
        "robots/unitree-g1/motion.pt",
    ],
)
def test_published_policies(shared, name):
    shape = distill.load_policy(shared / name).observation_space.shape
    observations = np.random.default_rng(0).normal(size=(8, *shape)).astype(np.float32)
    policy = assert_acts_as_torch(shared / name, observations)
    assert policy.parameters == sum(p.numel() for p in torch.jit.load(shared / name).parameters())


@pytest.mark.slow
def test_isaac_labs_three_files_agree(shared):
    folder = shared / "teachers/public/isaac-go2"
    observations = np.random.default_rng(0).normal(size=(8, 260)).astype(np.float32)
    ours, *others = (
        play(distill.load_policy(folder / name), observations)
        for name in ("exported/policy.pt", "exported/policy.onnx", "model_7950.pt")
    )
    np.testing.assert_allclose(others, [ours, ours], atol=1e-4)


def test_a_published_policy_with_an_estimator_acts_as_torch_does(shared):
    path, rng = shared / "teachers/public/rl-sar-himloco/himloco.pt", np.random.default_rng(0)
    policy = assert_acts_as_torch(path, rng.normal(size=(5, 270)).astype("f4"))
    assert policy.parameters == 243_231  # as torch counts them


class FirstTwo(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = mlp(nn.ELU(), inputs=2)

    def forward(self, x):
        return self.mlp(x[:, :2])


@pytest.mark.parametrize("way", ["script", "trace", "freeze"])
def test_a_slice_of_the_observation_is_refused_however_it_was_saved(way):
    assert_refused(save(FirstTwo(), way), "only part of its inputs")
