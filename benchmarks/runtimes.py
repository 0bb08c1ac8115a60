"""Converting a model of one input and one output, and running the file. The tests share this."""

import os
import re
import tempfile

import numpy as np
import onnxruntime
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from tflite_micro import runtime

# name: the only operations that the converter may use, and the type of the input and the output
INTEGERS = {
    "int8": (tf.lite.OpsSet.TFLITE_BUILTINS_INT8, tf.int8),
    "16x8": (tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8, tf.int16),
}


def convert(source, calibration=None, integers="int8"):
    """Return a LiteRT file of builtin operations, in `integers` if there is a `calibration`.

    `source` is a SavedModel's folder, or a converter.
    """
    is_folder = isinstance(source, os.PathLike)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(source)) if is_folder else source
    if calibration is not None:
        operations, dtype = INTEGERS[integers]
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([sample[None]] for sample in calibration)
        converter.target_spec.supported_ops = [operations]
        converter.inference_input_type = converter.inference_output_type = dtype
    return converter.convert()


def _scale_and_zero(details):
    parameters = details["quantization_parameters"]
    return parameters["scales"][0], parameters["zero_points"][0]


def _from_floats(x, details):
    if details["dtype"] == np.float32:
        return x
    (scale, zero), limits = _scale_and_zero(details), np.iinfo(details["dtype"])
    return np.clip(np.round(x / scale) + zero, limits.min, limits.max).astype(details["dtype"])


def _to_floats(y, details):
    if details["dtype"] == np.float32:
        return y
    scale, zero = _scale_and_zero(details)
    return (y.astype("float32") - zero) * scale


def load_litert(content, x):
    """Return an interpreter on one thread, with `x` as its input."""
    interpreter = Interpreter(model_content=content, num_threads=1)
    (given,) = interpreter.get_input_details()
    interpreter.resize_tensor_input(given["index"], x.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(given["index"], _from_floats(x, given))
    return interpreter


def run_litert(content, x):
    interpreter = load_litert(content, x)
    interpreter.invoke()
    (returned,) = interpreter.get_output_details()
    return _to_floats(interpreter.get_tensor(returned["index"]), returned)


def _load_micro(content):
    return runtime.Interpreter.from_bytes(content, arena_size=2**24)


def run_micro(content, x):
    interpreter, outputs = _load_micro(content), []
    for sample in x:
        interpreter.set_input(_from_floats(sample[None], interpreter.get_input_details(0)), 0)
        interpreter.invoke()
        outputs.append(_to_floats(interpreter.get_output(0), interpreter.get_output_details(0)))
    return np.concatenate(outputs)


def arena_bytes(content):
    """Return the memory that LiteRT Micro takes for a file, which it tells only on stderr."""
    interpreter, stderr = _load_micro(content), os.dup(2)
    with tempfile.TemporaryFile("w+") as report:
        os.dup2(report.fileno(), 2)
        interpreter.print_allocations()
        os.dup2(stderr, 2)
        os.close(stderr)
        report.seek(0)
        return int(re.search(r"allocation total (\d+)", report.read())[1])


def load_onnx(path):
    """Return a function from the input to the output, on one thread."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})[0]
