"""The continual learners that train the CNN: AR1, and the thesis's two bounds.

Each takes pictures (n, height, width, 3) uint8 and class numbers (n,). Their softmax layer reads the embedding that
P-ELM reads, as the frozen rivals' does: less the first batch's mean, and at `SOFTMAX_LENGTH`.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pelm import InputError
from pelm.arrays import Array
from pelm_host.research.methods import DECAY, MOMENTUM, SOFTMAX_LENGTH, Training, minibatches
from pelm_host.research.torch_resnet import ResNet

MOST_IMPORTANCE = 0.001
"""F is the importance sum S, cut off here."""
_DAMPING = 1e-7
"""Keeps the importance of a weight that hardly moved from blowing up."""
_ANSWERED_AT_ONCE = 128


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


class NaiveCnn:
    """The lower bound: the CNN and one softmax layer, fine-tuned on each batch alone."""

    def __init__(self, network: ResNet, dim: int, classes: int, training: Training) -> None:
        self.network = network
        self.training = training
        self.head = torch.zeros(dim, classes, device=network.device)
        self.centre = torch.zeros(dim, device=network.device)
        self.counts = np.zeros(classes, np.int64)
        self.rng = np.random.default_rng(0)

    def learn(self, x: Array, y: Array) -> None:
        if not self.counts.any():
            self.centre = self._embed(x).mean(dim=0)
        self._keep(x, y)
        self.counts += np.bincount(y, minlength=len(self.counts))

    def predict(self, x: Array) -> Array:
        scores = ((self._embed(x) - self.centre) @ self.head).cpu().numpy()
        return np.asarray(np.where(self.counts > 0, scores, -np.inf).argmax(axis=1))

    @property
    def storage_bytes(self) -> int:
        return _bytes([self.head[:, self.counts > 0], self.centre])

    def _keep(self, x: Array, y: Array) -> None:
        self._train(self.head, x, y, self.training.rate)

    def _embed(self, x: Array) -> Tensor:
        with torch.no_grad():
            starts = range(0, len(x), _ANSWERED_AT_ONCE)
            return torch.cat([self.network(x[start : start + _ANSWERED_AT_ONCE]) for start in starts])

    def _train(self, head: Tensor, x: Array, y: Array, rate: float) -> None:
        """SGD on the cross-entropy, of `head` and of the CNN, in place. At a rate of 0 the CNN is frozen."""
        cnn = [*self.network.kernels.values(), *self.network.normalisation.values()]
        groups = [{"params": cnn}, {"params": [head.requires_grad_()]}]
        optimiser = torch.optim.SGD(groups, momentum=MOMENTUM, weight_decay=DECAY)
        for rows, share in minibatches(len(y), self.training.epochs, self.rng):
            for group, full in zip(optimiser.param_groups, (rate, self.training.head_rate), strict=True):
                group["lr"] = share * full
            with torch.set_grad_enabled(rate > 0):
                embeddings = self.network(x[rows])
            logits = SOFTMAX_LENGTH * (embeddings - self.centre) @ head
            loss = functional.cross_entropy(logits, torch.tensor(y[rows], device=head.device, dtype=torch.long))
            if not torch.isfinite(loss):
                raise InputError("Training diverged; lower --rate, --later-rate or --head-rate.")
            loss.backward()
            with torch.no_grad():
                self._step(optimiser, share)
            optimiser.zero_grad()
        head.requires_grad_(False)

    def _step(self, optimiser: torch.optim.Optimizer, share: float) -> None:
        optimiser.step()


class CumulativeCnn(NaiveCnn):
    """The upper bound: it keeps every picture, and after each batch trains on them all again."""

    def __init__(self, network: ResNet, dim: int, classes: int, training: Training) -> None:
        super().__init__(network, dim, classes, training)
        self.batches: list[tuple[Array, Array]] = []

    def _keep(self, x: Array, y: Array) -> None:
        self.batches.append((x, y))
        all_x, all_y = map(np.concatenate, zip(*self.batches, strict=True))
        self._train(self.head, all_x, all_y, self.training.rate)

    @property
    def storage_bytes(self) -> int:
        return super().storage_bytes + sum(x.nbytes + 4 * len(y) for x, y in self.batches)


class SynapticIntelligence:
    """The importance S of each weight θ, and the pull towards θ*, where it stood when the batch began."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self.weights = weights
        self.importance = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        self.anchors: dict[str, Tensor] = {}
        self.stiffness: dict[str, Tensor] = {}
        self.paths: dict[str, Tensor] = {}
        """ω: how much of the fall in the loss each weight's moves have brought about."""

    def begin_batch(self) -> None:
        for name, weight in self.weights.items():
            self.anchors[name] = weight.detach().clone()
            self.paths[name] = torch.zeros_like(weight)
            # This is η·λ·F, with λ at its bound of 1/(η·0.001). A negative F would push a weight away without end.
            self.stiffness[name] = self.importance[name].clamp(0, MOST_IMPORTANCE) / MOST_IMPORTANCE

    def step(self, optimiser: torch.optim.Optimizer, share: float) -> None:
        """Eq. 3.1 at this share of the rate: the optimiser's step and the pull, both from where θ stands now."""
        trained = {name: weight for name, weight in self.weights.items() if weight.grad is not None}
        before = {name: weight.clone() for name, weight in trained.items()}
        optimiser.step()
        for name, weight in trained.items():
            weight.addcmul_(self.stiffness[name], before[name] - self.anchors[name], value=-share)
            self.paths[name].addcmul_(weight.grad, before[name].sub_(weight))

    def end_batch(self, c: float) -> None:
        for name, weight in self.weights.items():
            moved = weight.detach() - self.anchors.pop(name)
            self.importance[name] += c * self.paths.pop(name) / (moved.square() + _DAMPING)
        self.stiffness.clear()


class Ar1(NaiveCnn):
    """Trains a temporary head on each batch and consolidates it, as CWR does. The CNN trains too, but is held back."""

    def __init__(self, network: ResNet, dim: int, classes: int, training: Training) -> None:
        super().__init__(network, dim, classes, training)
        self.synapses = SynapticIntelligence(network.kernels)

    def _keep(self, x: Array, y: Array) -> None:
        present, samples = np.unique(y, return_counts=True)
        temporary = torch.zeros_like(self.head)
        temporary[:, present] = self.head[:, present]
        self.synapses.begin_batch()
        self._train(temporary, x, y, self.training.later_rate if self.counts.any() else self.training.rate)
        self.synapses.end_batch(self.training.importance)
        fresh = temporary[:, present] - temporary[:, present].mean()
        past = torch.tensor(np.sqrt(self.counts[present] / samples), dtype=torch.float32, device=fresh.device)
        self.head[:, present] = (past * self.head[:, present] + fresh) / (past + 1)

    def _step(self, optimiser: torch.optim.Optimizer, share: float) -> None:
        self.synapses.step(optimiser, share)

    @property
    def storage_bytes(self) -> int:
        return super().storage_bytes + _bytes(self.synapses.importance.values())


LEARNERS: dict[str, type[NaiveCnn]] = {"ar1": Ar1, "naive-cnn": NaiveCnn, "cumulative-cnn": CumulativeCnn}
