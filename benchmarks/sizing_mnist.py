"""The gradient-descent ELM on MNIST, against the sizing paper's 93.4%. Pixels are in −1..1, as in the paper."""

import numpy as np

from benchmarks import harness
from pelm.head.recipe import make_recipe
from pelm_host.solvers import GradientElm

HEADS = {
    "ReLU, ±1 weights": {},
    "sigmoid, uniform weights": {"activation": "sigmoid", "weights": "uniform"},
}


def main() -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--widths", nargs="+", type=int, default=[100, 220, 512, 768, 1024, 1536, 2048])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    options = parser.parse_args()
    train, test = (np.load(options.data / "mnist" / f"{part}.npz") for part in ("train", "test"))
    x, test_x = (part["x"].reshape(-1, 784) / np.float32(127.5) - 1 for part in (train, test))
    print("Test accuracy after 20 epochs on all 60,000, with no direct link, for each seed")
    for name, head in HEADS.items():
        for hidden in options.widths:
            scores = []
            for seed in options.seeds:
                recipe = make_recipe(784, hidden=hidden, direct_link=False, raw=True, seed=seed, **head)
                model = GradientElm(recipe, 10, seed=seed).fit(x, train["y"].astype(np.intp))
                scores.append(f"{np.mean(model.predict(test_x) == test['y']):.2%}")
            print(f"{name:26}{hidden:6}", *scores, flush=True)


if __name__ == "__main__":
    main()
