"""One sweep over the optimisers, gradient methods, fields and schemes for a dense ODE network.

    python scripts/compare_methods.py [--mnist FOLDER] [--on rings spirals] [--only ternary]

A method changes only the keys in `METHODS`, and all get the same batches and number of steps. The
time is the processor's, for a whole fit. A repeated command keeps what is finished.
"""

import argparse
import json
import time
from pathlib import Path

import pandas as pd
from fitting import fit
from reporting import markdown

# Short, since some methods are slow, and deep enough to have a coarse grid.
DIGITS = "trainer.max_steps=500 model.steps=8 model.width=64"
ADAM = "optimizer=adam model.optimizer.lr=0.003"
METHODS = {
    "backprop, SOAP": "",
    "backprop, Adam": ADAM,
    "basic MSA": "optimizer=msa",
    "extended MSA": "optimizer=extended_msa",
    "ternary": "optimizer=ternary",
    "binary": "optimizer=binary",
    "multigrid, 2 cycles": "gradient=multigrid model.gradient.cycles=2",
    "split": "gradient=split",
    "antisymmetric": "field=antisymmetric",
    "hamiltonian": "field=hamiltonian",
    "post-activation": "field=post_activation",
    "damped": "field=damped",
    "parabolic": "field=parabolic",
    "hyperbolic": "field=hyperbolic",
    "backward Euler": "scheme=backward_euler",
    "PolyNet": "scheme=polynet",
    "multistep": "scheme=multistep",
    "reversible": "scheme=reversible",
    "not augmented": "model.augment=0",
    "augmented": "model.augment=2",
}


def scores(run: Path, preset: str, keys: list[str]) -> dict[str, float]:
    if not (file := run.with_suffix(".json")).exists():
        start = time.thread_time()
        try:
            accuracy = fit(run, preset, *keys)["metrics"]["test/accuracy"]
        except SystemExit:  # it has said why
            accuracy = float("nan")
        file.write_text(json.dumps({"%": 100 * accuracy, "s": time.thread_time() - start}))
    return json.loads(file.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--mnist", type=Path, help="the folder of the IDX files")
    parser.add_argument("--on", nargs="*", default=["rings", "spirals"], help="presets")
    parser.add_argument("--only", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--out", type=Path, default=Path("runs/methods"))
    options, keys = parser.parse_known_args()
    presets = dict.fromkeys(options.on, keys)
    if options.mnist:
        presets["mnist_dense"] = [f"data.path={options.mnist}", *DIGITS.split(), *keys]

    records = []
    for method in options.only:
        records.append({"method": method})
        for preset, shared in presets.items():
            run = options.out / preset / method.replace(",", "").replace(" ", "-")
            own = METHODS[method].split()
            if preset == "mnist_dense" and "field=" not in METHODS[method]:
                own.append("model.field.width=64")
            found = scores(run, preset, [*shared, *own])
            records[-1] |= {f"{preset}, {name}": round(x, 2) for name, x in found.items()}
    print(markdown(pd.DataFrame(records)))


if __name__ == "__main__":
    main()
