"""`ocnode sweep`: a Hydra multirun whose jobs are `ocnode fit` commands."""

from ocnode.cli.sweep.plan import Plan


def main(arguments: list[str]) -> None:
    plan = Plan.parse(arguments)
    # Imported late, so that --help and the workers of Hydra's launchers do without Lightning.
    from ocnode.cli.sweep.runner import sweep

    sweep(plan)
