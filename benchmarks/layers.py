"""Time our layers beside the published method, "patches" and Keras's max pooling.

python -m benchmarks.layers windows global
KERAS_BACKEND=jax python -m benchmarks.layers --out results/speed
"""

import argparse

import keras

from benchmarks import cases, timing


def measure(case, rivals):
    x, layers = case.input(), case.layers()
    dy = keras.random.normal(layers["max"].compute_output_shape(x.shape), seed=0)
    layers = {name: layer for name, layer in layers.items() if name in ("ours", *rivals)}
    row = {"case": str(case)}
    for name, backward in [("training", True), ("forward", False)]:
        steps = {
            rival: timing.make_step(layer, x, dy, case.mode, backward)
            for rival, layer in layers.items()
        }
        row.setdefault("first_call_s", round(timing.seconds(steps["ours"]), 2))
        row[name] = timing.interleave(steps)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suites", nargs="*", help=f"of {[*cases.SUITES, 'random']}; default: all but gpu"
    )
    parser.add_argument("--seed", type=int, default=0, help="draws the random suite")
    parser.add_argument("--rivals", nargs="*", default=["published", "patches", "max"])
    parser.add_argument("--out", help="a folder for the results, as JSON")
    arguments = parser.parse_args()
    suites = cases.SUITES | {"random": cases.draw(12, arguments.seed)}
    if timing.BACKEND != "tensorflow":
        del suites["modes"]
    for suite in arguments.suites or [name for name in suites if name != "gpu"]:
        print(f"{suite}: ms forward / forward plus backward")
        rows = []
        for case in suites[suite]:
            row = measure(case, arguments.rivals)
            times = (f"{k} {row['forward'][k]:.2f} / {v:.2f}" for k, v in row["training"].items())
            print(
                f"  {case!s:44}",
                *(f"{t:27}" for t in times),
                f"first {row['first_call_s']} s",
                flush=True,
            )
            rows.append(row)
        if arguments.out:
            timing.save(f"{timing.BACKEND}-{suite}", rows, arguments.out)


if __name__ == "__main__":
    main()
