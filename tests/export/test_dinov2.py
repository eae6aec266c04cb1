"""DINOv2 built from its weights, against a plain forward pass and against transformers' own."""

import importlib.util
import json

import numpy as np
import onnx
import pytest
from PIL import Image, ImageOps
from safetensors.numpy import save_file
from scipy.special import erf, softmax

from pelm import InputError, Learner
from pelm.backbone.embedder import describe
from pelm_export import backbone_file, export_backbone, export_model
from pelm_export.graph import constants_of
from pelm_export.hub import DINOV2_SMALL, find_weights
from tests.export.networks import cosine, embeddings, framed, pictures, run_stock
from tests.helpers import need

WIDTH, HEADS, DEPTH, GRID, PATCH = 32, 2, 4, 4, 14
SIDE = GRID * PATCH
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def random_weights():
    rng, weights = np.random.default_rng(0), {}

    def add(name, *shape):
        is_norm = len(shape) == 1
        weights[f"{name}.weight"] = rng.normal(is_norm, 0.2 if is_norm else np.prod(shape[1:]) ** -0.5, shape)
        weights[f"{name}.bias"] = rng.normal(0, 0.1, shape[0])

    weights["embeddings.cls_token"] = rng.normal(size=(1, 1, WIDTH))
    weights["embeddings.position_embeddings"] = rng.normal(size=(1, 1 + GRID**2, WIDTH))
    add("embeddings.patch_embeddings.projection", WIDTH, 3, PATCH, PATCH)
    add("layernorm", WIDTH)
    for layer in (f"encoder.layer.{number}" for number in range(DEPTH)):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            add(f"{layer}.attention.{name}", WIDTH, WIDTH)
        add(f"{layer}.mlp.fc1", 2 * WIDTH, WIDTH)
        add(f"{layer}.mlp.fc2", WIDTH, 2 * WIDTH)
        for half in (1, 2):
            add(f"{layer}.norm{half}", WIDTH)
            weights[f"{layer}.layer_scale{half}.lambda1"] = rng.uniform(0.3, 1, WIDTH)
    return {key: value.astype(np.float32) for key, value in weights.items()}


def saved(folder, weights, **config):
    folder.mkdir(exist_ok=True)
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"model_type": "dinov2", "num_attention_heads": HEADS, **config}))
    return folder


@pytest.fixture(scope="module")
def tiny_dinov2(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("dinov2"), random_weights())


def forward(weights, pixels):
    """Each block's tokens after the final norm, and the last block's attention, in float64."""

    def norm(x, name):
        x = x - x.mean(axis=1, keepdims=True)
        return x / np.sqrt(x.var(axis=1, keepdims=True) + 1e-6) * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def dense(x, name):
        return x @ weights[f"{name}.weight"].reshape(-1, x.shape[1]).T + weights[f"{name}.bias"]

    patches = ((pixels / 255 - MEAN) / STD).reshape(GRID, PATCH, GRID, PATCH, 3).transpose(0, 2, 4, 1, 3)
    x = dense(patches.reshape(GRID**2, -1), "embeddings.patch_embeddings.projection")
    x = np.vstack([weights["embeddings.cls_token"][0], x]) + weights["embeddings.position_embeddings"][0]
    states = []
    for layer in (f"encoder.layer.{number}" for number in range(DEPTH)):
        y = norm(x, f"{layer}.norm1")
        q, k, v = (
            dense(y, f"{layer}.attention.attention.{role}").reshape(len(x), HEADS, -1)
            for role in ("query", "key", "value")
        )
        attention = softmax(np.einsum("ihd,jhd->hij", q, k) / np.sqrt(WIDTH / HEADS), axis=2)
        y = dense(np.einsum("hij,jhd->ihd", attention, v).reshape(x.shape), f"{layer}.attention.output.dense")
        x = x + y * weights[f"{layer}.layer_scale1.lambda1"]
        y = dense(norm(x, f"{layer}.norm2"), f"{layer}.mlp.fc1")
        x = x + dense(y * (1 + erf(y / np.sqrt(2))) / 2, f"{layer}.mlp.fc2") * weights[f"{layer}.layer_scale2.lambda1"]
        states.append(norm(x, "layernorm"))
    return states, attention


def expected(states, attention, grid, early, pooling):
    """The parts for the taps `early`, the last block and the class token."""
    window = np.outer(*(np.sin(np.pi * (np.arange(n) + 0.5) / n) for n in grid)).ravel()
    share = {
        "average": window**0,
        "centre": window**3,
        "attention": window**2 * attention[:, 0, 1:].mean(axis=0) ** 0.5,
    }
    return [share[pooling] @ states[early - 1][1:], share[pooling] @ states[-1][1:], states[-1][0]]


@pytest.mark.parametrize("format", ["onnx", "tflite"])
@pytest.mark.parametrize("pooling", ["attention", "centre", "average"])
def test_the_graph_matches_a_plain_forward_pass(tiny_dinov2, tmp_path, format, pooling):
    file, pixels = tmp_path / f"b.{format}", pictures(1, SIDE, SIDE)
    export_backbone(tiny_dinov2, file, size=SIDE, taps="block2,block4,class", pooling=pooling)
    parts = expected(*forward(random_weights(), pixels[0]), (GRID, GRID), 2, pooling)
    wanted = np.concatenate([part / np.linalg.norm(part) for part in parts]) / np.sqrt(3)
    np.testing.assert_allclose(embeddings(file, pixels)[0], wanted, atol=1e-4)


def test_int8_needs_no_pictures_and_converts_every_way(tiny_dinov2, tmp_path):
    pixels = pictures(3, 42, 70)
    export_backbone(tiny_dinov2, tmp_path / "float.onnx", size="70x42")
    export_backbone(tiny_dinov2, tmp_path / "int8.onnx", size="70x42", dtype="int8")
    export_backbone(tmp_path / "int8.onnx", tmp_path / "int8.tflite")
    export_backbone(tmp_path / "int8.onnx", tmp_path / "back.onnx", dtype="float32")
    export_backbone(tmp_path / "int8.tflite", tmp_path / "again.onnx")
    wanted = embeddings(tmp_path / "float.onnx", pixels)
    for name in ("int8.onnx", "int8.tflite", "back.onnx", "again.onnx"):
        assert 0.999 < cosine(embeddings(tmp_path / name, pixels), wanted) < 0.9999999, name
    assert describe(tmp_path / "int8.tflite").identity() == describe(tmp_path / "int8.onnx").identity()
    float_bytes = (tmp_path / "float.onnx").stat().st_size
    for name in ("int8.onnx", "int8.tflite", "again.onnx"):
        assert (tmp_path / name).stat().st_size < 0.8 * float_bytes, name


def test_int8_that_changes_the_embeddings_falls_back_or_is_refused(tmp_path, monkeypatch, caplog):
    """As in DINOv2-base, one huge activation takes up the whole range of a layer's input."""
    monkeypatch.setenv("PELM_CACHE", str(tmp_path / "cache"))
    weights = random_weights()
    for layer in (f"encoder.layer.{number}.mlp" for number in range(DEPTH)):
        weights[f"{layer}.fc1.bias"][0], weights[f"{layer}.fc2.weight"][:, 0] = 3000, 0
    folder = saved(tmp_path / "w", weights)
    assert describe(backbone_file(folder)).precision == "float32" and "stays float32" in caplog.text
    with pytest.raises(InputError, match=r"gives other embeddings \(a cosine of 0.*dtype='float32'"):
        export_backbone(folder, tmp_path / "b.tflite", size=SIDE, dtype="int8")
    assert not (tmp_path / "b.tflite").exists()


def test_int8_cannot_saturate_on_avx2(tiny_dinov2, tmp_path):
    """There, the products of two neighbouring uint8 inputs and int8 weights are added in an int16."""
    export_backbone(tiny_dinov2, tmp_path / "b.onnx", size=SIDE, dtype="int8")
    constants = constants_of(onnx.load(tmp_path / "b.onnx")).values()
    matrices = [matrix.astype(int) for matrix in constants if matrix.dtype == np.int8 and matrix.ndim == 2]
    assert len(matrices) == 4 * DEPTH
    assert all(255 * np.abs(matrix[::2] + matrix[1::2]).max() < 2**15 for matrix in matrices)


@pytest.mark.parametrize("format", ["onnx", "tflite"])
def test_by_name_it_is_int8_and_learns_and_exports(tiny_dinov2, photos, tmp_path, monkeypatch, format):
    monkeypatch.setenv("PELM_CACHE", str(tmp_path / "cache"))
    file, held_out = backbone_file(tiny_dinov2), sorted(photos.glob("*/[45].jpg"))
    description = describe(file)
    assert (description.precision, [part.output for part in description.parts]) == ("int8", ["block1", "block4"])
    with Learner.create(tmp_path / "s", file, hidden=0) as learner:
        learner.learn([(photo, photo.parent.name) for photo in photos.glob("*/[0-3].jpg")])
        answers = [answer.best for answer in learner.predict(held_out)]
    made = export_model(tmp_path / "s", tmp_path / f"m.{format}")
    scores = run_stock(tmp_path / f"m.{format}", framed(held_out, 224)[:, None])
    assert [made.labels[index] for index in scores.argmax(axis=1)] == answers == [p.parent.name for p in held_out]


@pytest.mark.parametrize(
    ("weights", "config", "options", "cause"),
    [
        ({"embeddings.register_tokens": np.ones((1, 4, WIDTH))}, {}, {}, "plain DINOv2.*register_tokens"),
        ({"encoder.layer.0.mlp.weights_in.weight": np.ones(2)}, {}, {}, "plain DINOv2.*weights_in"),
        ({"encoder.layer.1.norm2.weight": None}, {}, {}, "lack 'encoder.layer.1.norm2.weight"),
        ({}, {"hidden_act": "relu"}, {}, "hidden_act is relu"),
        ({}, {"num_attention_heads": 5}, {}, "5 heads"),
        ({}, {}, {"size": 160}, "use 154 or 168"),
        ({}, {}, {"size": 1400}, "896 × 896"),
        ({}, {}, {"taps": "block5"}, "block1 to block4, and class"),
    ],
)
def test_what_would_run_wrongly_is_refused(tmp_path, weights, config, options, cause):
    changed = {key: value for key, value in {**random_weights(), **weights}.items() if value is not None}
    with pytest.raises(InputError, match=cause):
        export_backbone(saved(tmp_path / "w", changed, **config), tmp_path / "b.onnx", **options)


def test_weights_of_no_family_are_named_so(tmp_path):
    with pytest.raises(InputError, match="of no family that pelm builds"):
        export_backbone(saved(tmp_path / "w", {"blocks.0.attn.qkv.weight": np.ones(2)}), tmp_path / "b.onnx")


@pytest.mark.slow
@pytest.mark.parametrize("size", [(224, 224), (112, 168)], ids=str)
def test_the_real_weights_agree_with_transformers(shared_data, tmp_path, size):
    need(importlib.util.find_spec("transformers") and importlib.util.find_spec("torch"), "needs transformers and torch")
    import torch
    from transformers import Dinov2Model

    height, width = size
    files = sorted(shared_data.glob("*/test/*/*.jpg"))[::1200]
    pixels = np.array([ImageOps.fit(Image.open(file).convert("RGB"), (width, height)) for file in files])
    model = Dinov2Model.from_pretrained(find_weights(DINOV2_SMALL).file.parent, attn_implementation="eager").eval()
    with torch.no_grad():
        tensor = torch.from_numpy((pixels / 255 - MEAN) / STD).float().permute(0, 3, 1, 2)
        result = model(tensor, output_hidden_states=True, output_attentions=True)
        states = np.array([model.layernorm(state).numpy() for state in result.hidden_states[1:]]).swapaxes(0, 1)
    attentions, grid = result.attentions[-1].numpy(), (height // PATCH, width // PATCH)
    wanted = np.array([expected(*own, grid, 3, "attention") for own in zip(states, attentions, strict=True)])
    for name, least in (("float32.onnx", 0.99999), ("float32.tflite", 0.99999), ("int8.onnx", 0.98)):
        options = {"size": f"{width}x{height}", "taps": "block3,block12,class", "dtype": name.split(".")[0]}
        export_backbone(DINOV2_SMALL, tmp_path / name, **options)
        found = embeddings(tmp_path / name, pixels).reshape(-1, 384)
        assert cosine(found, wanted.reshape(-1, 384)) > least, name
