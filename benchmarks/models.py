"""ResNet-18 and DistilGPT2 over their published weights: tidu beside PyTorch, for agreement and for time.

    python benchmarks/models.py [--repeats N] [--json FILE] [resnet18] [distilgpt2]

Each model is written once, as a plain function of a set of layers. Each library runs in a process of its own. The
first run downloads the weights. It needs torch, huggingface_hub and safetensors.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

TOLERANCE = 1e-3  # in relative norm, for the outputs and for the gradient of each weight
REPOSITORIES = {"resnet18": "timm/resnet18.a1_in1k", "distilgpt2": "distilbert/distilgpt2"}
IMAGES, TOKENS = (4, 3, 224, 224), (2, 64)
HEADS, BLOCKS = 12, 6


def resnet18(nn, weights, buffers, images):
    def convolved(x, convolution, norm, stride=1):
        filters = weights[f"{convolution}.weight"]
        x = nn.conv2d(x, filters, stride=stride, padding=filters.shape[-1] // 2)
        mean, var = buffers[f"{norm}.running_mean"], buffers[f"{norm}.running_var"]
        return nn.batch_norm(x, weights[f"{norm}.weight"], weights[f"{norm}.bias"], mean, var)

    x = nn.max_pool2d(nn.relu(convolved(images, "conv1", "bn1", stride=2)), 3, 2, 1)
    for layer in range(1, 5):
        for block in range(2):
            name, stride = f"layer{layer}.{block}", 2 if layer > 1 and block == 0 else 1
            y = nn.relu(convolved(x, f"{name}.conv1", f"{name}.bn1", stride))
            shortcut = x if stride == 1 else convolved(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            x = nn.relu(convolved(y, f"{name}.conv2", f"{name}.bn2") + shortcut)
    return x.mean((2, 3)) @ weights["fc.weight"].T + weights["fc.bias"]


def distilgpt2(nn, weights, buffers, tokens):
    batch, length = tokens.shape

    def affine(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def normed(x, name):
        return nn.layer_norm(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    x = weights["wte.weight"][tokens] + weights["wpe.weight"][:length]
    for block in range(BLOCKS):
        name = f"h.{block}"
        parts = affine(normed(x, f"{name}.ln_1"), f"{name}.attn.c_attn").reshape(batch, length, 3, HEADS, -1)
        mixed = nn.causal_attention(*[parts[:, :, i].swapaxes(1, 2) for i in range(3)])
        x = x + affine(mixed.swapaxes(1, 2).reshape(batch, length, -1), f"{name}.attn.c_proj")
        x = x + affine(nn.gelu(affine(normed(x, f"{name}.ln_2"), f"{name}.mlp.c_fc")), f"{name}.mlp.c_proj")
    return normed(x, "ln_f") @ weights["wte.weight"].T


MODELS = {"resnet18": resnet18, "distilgpt2": distilgpt2}


def load(name):
    """Weights, the arrays that are not trained, inputs and labels."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    arrays = load_file(hf_hub_download(REPOSITORIES[name], "model.safetensors"))
    arrays = {key.removeprefix("transformer."): array for key, array in arrays.items()}
    buffers = {key: array for key, array in arrays.items() if ".running_" in key}
    weights = {
        key: array
        for key, array in arrays.items()
        if key.endswith((".weight", ".bias")) and not key.endswith(".attn.bias")  # which is a stored causal mask
    }
    random = np.random.default_rng(0)
    if name == "resnet18":
        return weights, buffers, random.normal(size=IMAGES).astype(np.float32), random.integers(1000, size=IMAGES[0])
    tokens = random.integers(len(weights["wte.weight"]), size=(TOKENS[0], TOKENS[1] + 1))
    return weights, buffers, tokens[:, :-1].copy(), tokens[:, 1:].reshape(-1)


def with_tidu(model, *arguments):
    """Two functions: one gives the outputs, and one the gradients of the cross-entropy."""
    import tidu

    nn = SimpleNamespace(
        conv2d=tidu.nn.conv2d,
        max_pool2d=tidu.nn.max_pool2d,
        relu=tidu.nn.relu,
        layer_norm=tidu.nn.layer_norm,
        batch_norm=lambda *arrays: tidu.nn.batch_norm(*arrays)[0],
        gelu=lambda x: tidu.nn.gelu(x, approximate=True),
        causal_attention=lambda *arrays: tidu.nn.attention(*arrays, causal=True),
    )

    def loss(weights, buffers, inputs, labels):
        logits = model(nn, weights, buffers, inputs).reshape(len(labels), -1)
        return np.mean(tidu.special.logsumexp(logits, 1) - logits[np.arange(len(labels)), labels])

    outputs, gradients = tidu.jit(lambda *arrays: model(nn, *arrays)), tidu.jit(tidu.grad(loss))
    return lambda: outputs(*arguments[:3]), lambda: gradients(*arguments)


def with_torch(model, weights, buffers, inputs, labels):
    import torch
    from torch.nn import functional

    nn = SimpleNamespace(
        conv2d=functional.conv2d,
        max_pool2d=functional.max_pool2d,
        relu=functional.relu,
        layer_norm=lambda x, scale, shift: functional.layer_norm(x, scale.shape, scale, shift),
        batch_norm=lambda x, scale, shift, mean, var: functional.batch_norm(x, mean, var, scale, shift),
        gelu=lambda x: functional.gelu(x, approximate="tanh"),
        causal_attention=lambda *arrays: functional.scaled_dot_product_attention(*arrays, is_causal=True),
    )
    weights = {key: torch.tensor(array, requires_grad=True) for key, array in weights.items()}
    buffers = {key: torch.tensor(array) for key, array in buffers.items()}
    inputs, labels = torch.tensor(inputs), torch.tensor(labels)

    def outputs():
        with torch.no_grad():
            return model(nn, weights, buffers, inputs).numpy()

    def gradients():
        loss = functional.cross_entropy(model(nn, weights, buffers, inputs).reshape(len(labels), -1), labels)
        return {key: x.numpy() for key, x in zip(weights, torch.autograd.grad(loss, list(weights.values())))}

    return outputs, gradients


LIBRARIES = {"tidu": with_tidu, "torch": with_torch}


def timed(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def work(name, library, folder, repeats):
    """Runs one model in one library, and leaves its results and its times in `folder`."""
    results, seconds = {}, {}
    for task, function in zip(("outputs", "gradients"), LIBRARIES[library](MODELS[name], *load(name))):
        result, first = timed(function)
        results |= result if task == "gradients" else {task: result}
        seconds[task] = {"first": first, "later": statistics.median(timed(function)[1] for _ in range(repeats))}
    np.savez(folder / f"{library}.npz", **results)
    (folder / f"{library}.json").write_text(json.dumps(seconds))


def compare(name, repeats):
    with tempfile.TemporaryDirectory() as path:
        folder = Path(path)
        for library in LIBRARIES:
            command = [sys.executable, __file__, name, "--repeats", str(repeats), "--worker", library, path]
            subprocess.run(command, check=True)
        with np.load(folder / "tidu.npz") as ours, np.load(folder / "torch.npz") as theirs:
            errors = {key: float(np.linalg.norm(ours[key] - x) / np.linalg.norm(x)) for key, x in theirs.items()}
        seconds = {library: json.loads((folder / f"{library}.json").read_text()) for library in LIBRARIES}
    outputs = errors.pop("outputs")
    return {"errors": {"outputs": outputs, "gradients": float(np.max(list(errors.values())))}, "seconds": seconds}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--json", type=Path, help="where to write the figures")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not set(options.models) <= set(MODELS) or options.repeats < 1:
        parser.error(f"the models are {' and '.join(MODELS)}, and --repeats is at least 1")
    if options.worker:
        return work(options.models[0], options.worker[0], Path(options.worker[1]), options.repeats)
    reports = {name: compare(name, options.repeats) for name in options.models}
    print(f"{'':24}{'worst error':>12}{'tidu, ms':>12}{'PyTorch, ms':>14}{'tidu, first call':>20}")
    for name, report in reports.items():
        for task, error in report["errors"].items():
            ours, theirs = (report["seconds"][library][task] for library in LIBRARIES)
            times = f"{1e3 * ours['later']:12.0f}{1e3 * theirs['later']:14.0f}{1e3 * ours['first']:20.0f}"
            print(f"{name:12}{task:12}{error:12.1e}{times}")
    if options.json:
        options.json.write_text(json.dumps(reports, indent=2))
    if not all(error <= TOLERANCE for report in reports.values() for error in report["errors"].values()):
        sys.exit(f"tidu and PyTorch differ by more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
