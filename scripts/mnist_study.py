"""Train the mnist preset and a ResNet of equal depth for the same time, and print a table.

    python scripts/mnist_study.py MNIST_FOLDER [--time 14m] [key=value ...]

Both get the same data, augmentation, optimiser and schedule. Repeating the command resumes.
"""

import argparse
import time
from pathlib import Path

from peers import command, parameters

from ocnode.training.folder import RunFolder

MODELS = {"ode": (), "resnet": ("model=peers.ResNetTask", "model.normalisation=batch")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the folder of the IDX files")
    parser.add_argument("--time", default="14m", help="of training, for each model")
    parser.add_argument("--out", type=Path, default=Path("runs/mnist-study"))
    options, keys = parser.parse_known_args()

    rows = []
    for name, own in MODELS.items():
        run, start = options.out / name, time.monotonic()
        shared = (f"data.path={options.data}", f"trainer.max_time={options.time}", *keys)
        command("fit", "--preset", "mnist", *own, *shared, f"run_dir={run}")
        seconds, result = time.monotonic() - start, RunFolder(run).read_result()
        rows.append(
            f"| {name} | {parameters(run):,} | {result['steps']} | {result['seconds']:.0f} "
            f"| {seconds:.0f} | {result['metrics']['test/accuracy']:.2%} |"
        )
    print("\n| Model | Parameters | Steps | Training, s | This command, s | Test accuracy |")
    print("|---|--:|--:|--:|--:|--:|", *rows, sep="\n")


if __name__ == "__main__":
    main()
