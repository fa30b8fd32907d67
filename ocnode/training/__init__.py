"""The machinery that every task shares: budgets, run folders, checkpoints and logs."""
