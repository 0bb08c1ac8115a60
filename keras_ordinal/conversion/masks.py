"""Whether a symbolic tensor carries a mask, which Keras tells only to layers."""

from typing import Any

import keras


class _MaskProbe(keras.Layer):
    def call(self, x: Any, mask: Any = None) -> Any:
        return x

    def compute_output_spec(self, x: Any, mask: Any = None) -> keras.KerasTensor:
        self.saw_mask = mask is not None
        return keras.KerasTensor(x.shape, x.dtype)

    def compute_mask(self, x: Any, mask: Any = None) -> None:
        return None


def has_mask(inputs: Any) -> bool:
    def is_masked(x: keras.KerasTensor) -> bool:
        probe = _MaskProbe()
        probe(x)
        return probe.saw_mask

    return any(map(is_masked, keras.tree.flatten(inputs)))
