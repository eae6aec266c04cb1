"""AR1 and its two bounds, which train the CNN."""

import importlib.util
import subprocess
import sys

import numpy as np
import pytest

from pelm_host.research.continual import material
from pelm_host.research.data import find_halves
from pelm_host.research.methods import DECAY, MOMENTUM, SOFTMAX_LENGTH, Training
from tests.helpers import clusters, need
from tests.host.running import run, run_json

DIM, CLASSES = 4, 4


@pytest.fixture
def torch():
    need(importlib.util.find_spec("torch"), 'needs torch: pip install ".[train]"')
    import torch

    return torch


class Linear:
    """A stand-in for the CNN, whose gradients can be written down: x·W·g, with g as its normalisation layer."""

    def __init__(self, torch):
        self.tensor, self.device = torch.tensor, torch.device("cpu")
        self.start = np.random.default_rng(0).normal(0, 0.02, (6, DIM)).astype(np.float32)
        self.kernels = {"w": torch.tensor(self.start, requires_grad=True)}
        self.normalisation = {"g": torch.ones(1, requires_grad=True)}

    def __call__(self, x):
        return self.tensor(x) @ self.kernels["w"] * self.normalisation["g"]

    @property
    def w(self):
        return self.kernels["w"].detach().numpy()


def batches():
    """Each is one minibatch. The last brings an old class again, in another number."""
    x, labels = clusters(60, classes=CLASSES, dim=6)
    y = np.array([int(label[1]) for label in labels])
    rows = [np.flatnonzero(y < 2)[:20], np.flatnonzero(y >= 2)[:20], np.flatnonzero(y % 3 == 0)[-6:]]
    return [(x[each], y[each]) for each in rows]


def ar1(network, **training):
    from pelm_host.research.cnn_methods import Ar1

    return Ar1(network, DIM, CLASSES, Training(**training))


def softmax_error(logits, y):
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return (odds / odds.sum(axis=1, keepdims=True) - np.eye(CLASSES)[y]) / len(y)


def test_two_steps_on_one_weight_give_the_importance_worked_out_on_paper(torch):
    from pelm_host.research.cnn_methods import SynapticIntelligence

    weight = torch.tensor([1.0], dtype=torch.float64, requires_grad=True)
    synapses, optimiser = SynapticIntelligence({"w": weight}), torch.optim.SGD([weight], lr=0.1)

    def learn_batch(c):
        synapses.begin_batch()
        for _ in range(2):
            optimiser.zero_grad()
            weight.square().sum().backward()
            with torch.no_grad():
                synapses.step(optimiser, share=1)
        synapses.end_batch(c)

    # The loss is θ², so θ goes 1, 0.8, 0.64 with gradients 2 and 1.6, and ω = 2 × 0.2 + 1.6 × 0.16.
    learn_batch(c=1e-4)
    first = 1e-4 * 0.656 / (0.36**2 + 1e-7)
    assert (weight.item(), synapses.importance["w"].item()) == pytest.approx((0.64, first), rel=1e-12)

    # θ goes 0.64, 0.512. The next step is pulled back by F/0.001 of the 0.128 that θ has strayed.
    learn_batch(c=1e-4)
    last = 0.512 - 0.1024 + first / 0.001 * 0.128
    second = 1e-4 * (1.28 * 0.128 + 1.024 * (0.512 - last)) / ((0.64 - last) ** 2 + 1e-7)
    assert (weight.item(), synapses.importance["w"].item()) == pytest.approx((last, first + second), rel=1e-12)


def test_ar1_on_a_tiny_network_has_the_importance_and_weights_of_the_equations(torch):
    epochs, rates, head_rate, c = 5, (0.002, 0.001), 0.05, 2e-6
    network = Linear(torch)
    learner = ar1(network, epochs=epochs, rate=rates[0], later_rate=rates[1], head_rate=head_rate, importance=c)
    w, g, importance = network.start.astype(np.float64), 1.0, np.zeros((6, DIM))
    centre = batches()[0][0].mean(axis=0) @ w
    for (x, y), rate in zip(batches(), rates, strict=False):
        learner.learn(x, y)
        head, anchor, path, speeds = np.zeros((DIM, CLASSES)), w, 0, [0, 0, 0]
        stiffness = np.clip(importance, 0, 0.001) / (rate * 0.001)
        for share in 1 - np.arange(epochs) / epochs:
            features = SOFTMAX_LENGTH * (x @ w * g - centre)
            error = softmax_error(features @ head, y)
            back = SOFTMAX_LENGTH * error @ head.T
            gradients = g * x.T @ back, np.sum(back * (x @ w)), features.T @ error
            speeds = [MOMENTUM * s + d + DECAY * v for s, d, v in zip(speeds, gradients, (w, g, head), strict=True)]
            move = -share * rate * (speeds[0] + stiffness * (w - anchor))
            w, g, head = w + move, g - share * rate * speeds[1], head - share * head_rate * speeds[2]
            path -= gradients[0] * move
        importance = importance + c * path / ((w - anchor) ** 2 + 1e-7)
        # Some weights are past the cut-off, and some are not.
        assert importance.min() < 0.001 < importance.max()
        np.testing.assert_allclose(network.w - network.start, w - network.start, rtol=1e-3, atol=1e-7)
        np.testing.assert_allclose(learner.synapses.importance["w"], importance, rtol=2e-3, atol=1e-8)
    assert list(learner.synapses.importance) == ["w"]


def test_ar1_with_the_cnn_frozen_is_cwr(torch):
    epochs, head_rate, network = 6, 0.05, Linear(torch)
    learner = ar1(network, epochs=epochs, rate=0, later_rate=0, head_rate=head_rate)
    kept, seen = np.zeros((DIM, CLASSES)), np.zeros(CLASSES)
    centre = batches()[0][0].mean(axis=0) @ network.start
    for x, y in batches():
        learner.learn(x, y)
        features, counts = SOFTMAX_LENGTH * (x @ network.start - centre), np.bincount(y, minlength=CLASSES)
        fresh, speed = kept * (counts > 0), 0
        for share in 1 - np.arange(epochs) / epochs:
            speed = MOMENTUM * speed + features.T @ softmax_error(features @ fresh, y) + DECAY * fresh
            fresh = fresh - share * head_rate * speed
        mean = fresh[:, counts > 0].mean()
        for number in np.flatnonzero(counts):
            past = np.sqrt(seen[number] / counts[number])
            kept[:, number] = (past * kept[:, number] + fresh[:, number] - mean) / (past + 1)
        seen += counts
        np.testing.assert_allclose(learner.head, kept, atol=1e-5)
    x = clusters(40, classes=CLASSES, dim=6, seed=1)[0]
    assert learner.predict(x).tolist() == ((x @ network.start - centre) @ kept).argmax(axis=1).tolist()
    assert (network.w == network.start).all() and not learner.synapses.importance["w"].any()


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PELM_CACHE", str(tmp_path / "cache"))


def test_the_trainable_resnet_starts_with_the_backbones_embeddings_and_trains_every_layer(
    torch, tiny_weights, photos, own_cache
):
    cnn = material(find_halves(str(photos)), str(tiny_weights), 48, trainable=True).cnn
    learner = cnn.method("naive-cnn", Training(epochs=2, rate=0.1))
    np.testing.assert_allclose(learner.network(cnn.pictures.x).detach(), cnn.embeddings.x, atol=1e-5)
    learner.learn(cnn.pictures.x, cnn.pictures.y)
    trained = {**learner.network.kernels, **learner.network.normalisation}
    assert sum(weight.numel() for weight in trained.values()) == cnn.parameters
    assert all((weight.detach().numpy() != cnn.weights[name]).any() for name, weight in trained.items())


def test_the_study_gives_storage_and_time_with_the_cnn_beside_the_equation(torch, tiny_weights, photos, own_cache):
    from safetensors.numpy import load_file

    arguments = "study", "continual", photos, "--backbone", tiny_weights, "--size", 32, "--hidden", 16
    arguments += "--scenario", "nc", "--methods", "p-elm,ar1,naive-cnn,cumulative-cnn"
    result = run_json(*arguments)
    outcome, dim, weights = result["scenarios"]["nc"], result["dim"], load_file(tiny_weights / "model.safetensors")
    costs = outcome["with_cnn"]
    kernels = sum(array.size for array in weights.values() if array.ndim == 4)
    norms = sum(array.size for array in weights.values() if array.ndim == 1)
    assert costs["naive-cnn"]["storage_bytes"] == 4 * (kernels + norms + 4 * dim)
    assert costs["ar1"]["storage_bytes"] - costs["naive-cnn"]["storage_bytes"] == 4 * kernels
    assert costs["cumulative-cnn"]["storage_bytes"] - costs["naive-cnn"]["storage_bytes"] == 12 * (32 * 32 * 3 + 4)
    wb, width = kernels + norms // 2, dim + 16
    assert costs["ar1"]["equation_elements"] == 2 * wb - 3 * dim
    assert costs["p-elm"]["equation_elements"] == wb + width**2 + 6 * width
    assert costs["p-elm"]["cpu_seconds"] > sum(outcome["methods"]["p-elm"]["cpu_seconds"])
    assert outcome["methods"]["cumulative-cnn"]["accuracy"][-1] == 1
    assert "Eq. 3.2" in run(*arguments, "--epochs", 1, "--bfloat16").stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--backbone", "random-cnn"], "a hub name or a folder as --backbone"),
        (["--later-rate", "-1"], "--later-rate must be a number from 0 up"),
        (["--rate", "1e30", "--head-rate", "1e30"], "diverged; lower --rate, --later-rate or --head-rate"),
        (["--device", "cuda"], "give --device cpu"),
    ],
)
def test_what_cannot_be_trained_is_named(torch, tiny_weights, photos, own_cache, monkeypatch, flags, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    arguments = "study", "continual", photos, "--methods", "ar1", "--size", 32
    backbone = [] if "--backbone" in flags else ["--backbone", tiny_weights]
    assert message in run(*arguments, *backbone, *flags, status=1).stderr


def test_without_torch_the_other_methods_run_and_ar1_gives_the_install_command(tmp_path):
    x, y = clusters(30)
    np.savez(tmp_path / "data.npz", x=x, y=y)
    program = "import sys; sys.modules['torch'] = None; from pelm_host.cli import build_app, main; build_app(); main()"
    command = [sys.executable, "-c", program, "study", "continual", tmp_path / "data.npz", "--hidden", "8", "--methods"]
    frozen = subprocess.run([*command, "p-elm,cwr"], capture_output=True, text=True)
    assert frozen.returncode == 0 and "cwr" in frozen.stdout, frozen.stderr
    refused = subprocess.run([*command, "ar1"], capture_output=True, text=True)
    assert refused.returncode == 1 and 'pip install ".[train]"' in refused.stderr
