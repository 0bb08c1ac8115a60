"""The last feature maps of timm's ResNet-18, which was trained on ImageNet."""

import itertools

import numpy as np
from keras import ops

from keras_ordinal._types import Tensor
from keras_ordinal.experiments.data.preprocessing import scale

_SIDE = 160  # gives maps of 5x5x512
_BATCH = 25


def resnet18_features(images: np.ndarray) -> np.ndarray:
    """Take RGB pixels from 0 to 255, of any size."""
    try:
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file
    except ImportError as error:
        raise FileNotFoundError(f"{error}. Install the `suite` extra for this task.") from error

    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    maps = []
    for start in range(0, len(images), _BATCH):
        x = scale(images[start : start + _BATCH], "imagenet")
        x = ops.image.resize(x, (_SIDE, _SIDE), data_format="channels_last")
        maps.append(ops.convert_to_numpy(_forward(weights, x)).astype("float16"))
    return np.concatenate(maps)


def _forward(weights: dict[str, np.ndarray], x: Tensor) -> Tensor:
    def pad(x: Tensor, by: int) -> Tensor:
        # With a stride, Keras's "same" pads one side only, and the weights expect both.
        return ops.pad(x, [(0, 0), (by, by), (by, by), (0, 0)])

    def convolve(x: Tensor, name: str, norm: str, stride: int = 1) -> Tensor:
        kernel = weights[f"{name}.weight"].transpose(2, 3, 1, 0)
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        shift = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
        x = ops.conv(pad(x, len(kernel) // 2), kernel * gain, stride, data_format="channels_last")
        return ops.add(x, shift)

    x = pad(ops.relu(convolve(x, "conv1", "bn1", 2)), 1)
    x = ops.max_pool(x, 3, 2, data_format="channels_last")
    for stage, unit in itertools.product(range(1, 5), range(2)):
        at, stride = f"layer{stage}.{unit}", 2 if stage > 1 and unit == 0 else 1
        inner = ops.relu(convolve(x, f"{at}.conv1", f"{at}.bn1", stride))
        if stride > 1:
            x = convolve(x, f"{at}.downsample.0", f"{at}.downsample.1", stride)
        x = ops.relu(x + convolve(inner, f"{at}.conv2", f"{at}.bn2"))
    return x
