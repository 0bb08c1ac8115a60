"""A SavedModel run as a default TensorFlow Serving runs it: in a session, with XLA turned off."""

import ctypes
from pathlib import Path

import tensorflow as tf


def disable_xla():
    """Make the call that the server's `main` makes. It holds until the process ends."""
    library = ctypes.CDLL(str(Path(tf.__file__).with_name("libtensorflow_cc.so.2")))
    library._ZN10tensorflow21DisableXlaCompilationEv()


def serve(path):
    """Return a function from one input to one output. Its options are `Session.run`'s."""
    session = tf.compat.v1.Session(graph=tf.Graph())
    with session.graph.as_default():
        loaded = tf.compat.v1.saved_model.load(session, ["serve"], str(path))
    signature = loaded.signature_def["serving_default"]
    (given,), (returned,) = signature.inputs.values(), signature.outputs.values()
    return lambda x, **options: session.run(returned.name, {given.name: x}, **options)
