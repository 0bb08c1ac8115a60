"""The compiled loops as steps of a graph. Neither a file nor XLA can hold their call to Python."""

import os

import tensorflow as tf

from keras_ordinal._types import Tensor
from keras_ordinal.ops.backend.tensorflow.gradients import pull_back
from keras_ordinal.ops.fast.by_loops import ByLoops, entries_for, table_for
from keras_ordinal.ops.fast.plan import Plan
from keras_ordinal.ops.regions import Regions


def value_in_loops(plan: Plan, x: Tensor, mask: Tensor, weights: Tensor, _: list) -> Tensor:
    regions = Regions(x, plan.window, mask)
    inputs = _inputs(plan, regions, x, weights)
    y = tf.numpy_function(_loops(plan).value, inputs, x.dtype, stateful=False)
    outputs = [n if isinstance(n, int) else None for n in regions.outputs]
    return tf.ensure_shape(y, (x.shape[0], *outputs, regions.channels))


def gradients_in_loops(
    plan: Plan, x: Tensor, mask: Tensor, weights: Tensor, _: list, dy: Tensor
) -> list[Tensor]:
    regions = Regions(x, plan.window, mask)
    inputs = [dy, *_inputs(plan, regions, x, weights)]
    dx, dtable = tf.numpy_function(_loops(plan).gradients, inputs, [x.dtype] * 2, stateful=False)
    dtable = tf.ensure_shape(dtable, inputs[2].shape)
    dweights = pull_back(lambda w: tf.identity(table_for(regions, w, plan.form)), [weights], dtable)
    return [tf.ensure_shape(dx, x.shape), *dweights]


def _inputs(plan: Plan, regions: Regions, x: Tensor, weights: Tensor) -> list[Tensor]:
    given = [x, table_for(regions, weights, plan.form), entries_for(regions, plan.form)]
    return given if regions.mask is None else [*given, regions.mask]


def _loops(plan: Plan) -> ByLoops:
    threads = tf.config.threading.get_intra_op_parallelism_threads() or os.process_cpu_count() or 1
    return ByLoops(plan.window, plan.form, threads)
