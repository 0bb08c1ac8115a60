"""Interleaved timing, each backend's way to run a layer, and the record of a run."""

import json
import os
import platform
import statistics
import subprocess
import time
from importlib import metadata
from pathlib import Path

import cpuinfo
import keras

BACKEND = keras.backend.backend()
RESULTS = Path(__file__).parents[1] / "results" / "speed"


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def interleave(functions, rounds=5, turn=0.05):
    """Return each function's median milliseconds. They take turns, so drift hits all alike."""
    for function in functions.values():
        function()
    samples = {name: [] for name in functions}
    for _ in range(rounds):
        for name, function in functions.items():
            end = time.perf_counter() + turn
            while time.perf_counter() < end:
                samples[name].append(seconds(function))
    return {name: round(1000 * statistics.median(times), 3) for name, times in samples.items()}


def make_step(layer, x, dy, mode="default", backward=True):
    """Return a function that runs `layer` on `x` and waits for the output and the gradients."""
    if not layer.built:
        layer.build(x.shape)
    maker = {"tensorflow": _tensorflow_step, "jax": _jax_step, "torch": _torch_step}[BACKEND]
    return maker(layer, keras.ops.convert_to_tensor(x), dy, mode, backward)


def _tensorflow_step(layer, x, dy, mode, backward):
    import tensorflow as tf

    tf.get_logger().setLevel("ERROR")  # It mistakes our many functions for retracing.

    def step(x, dy):
        if not backward:
            return layer(x)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x)
        return y, tape.gradient(y, [x, *layer.trainable_weights], dy)

    if mode != "eager":
        unknown = [tf.TensorSpec([None] * (t.ndim - 1) + [t.shape[-1]]) for t in (x, dy)]
        signature = unknown if mode == "unknown size" else None
        step = tf.function(step, signature, autograph=False, jit_compile=mode == "jit_compile")
    if tf.config.list_physical_devices("GPU"):
        return lambda: (step(x, dy), tf.test.experimental.sync_devices())
    return lambda: step(x, dy)


def _jax_step(layer, x, dy, mode, backward):
    import jax

    def forward(weights, x):
        return layer.stateless_call(weights, [], x)[0]

    @jax.jit
    def step(weights, x, dy):
        y, pull_back = jax.vjp(forward, weights, x)
        return (y, pull_back(dy)) if backward else y

    weights = [weight.value for weight in layer.trainable_weights]
    return lambda: jax.block_until_ready(step(weights, x, dy))


def _torch_step(layer, x, dy, mode, backward):
    import torch

    x = x.detach().requires_grad_()
    sources = [x, *(weight.value for weight in layer.trainable_weights)]

    def step():
        with torch.set_grad_enabled(backward):
            y = layer(x)
        if backward:
            torch.autograd.grad(y, sources, dy)
        if x.is_cuda:
            torch.cuda.synchronize()

    return step


def _device():
    device = str(keras.ops.zeros(1).device)
    if "cpu" in device.lower():
        return device
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    return subprocess.check_output(query, text=True).splitlines()[0]


def save(name, rows, folder=RESULTS):
    """Write `rows` with the machine and the versions that gave them."""
    record = {
        "processor": cpuinfo.get_cpu_info()["brand_raw"],
        "cores": os.cpu_count(),
        "device": _device(),
        "python": platform.python_version(),
        "versions": {package: metadata.version(package) for package in ("keras", BACKEND)},
        "rows": rows,
    }
    Path(folder).mkdir(parents=True, exist_ok=True)
    (Path(folder) / f"{name}.json").write_text(json.dumps(record, indent=1) + "\n")
