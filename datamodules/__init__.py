"""Sources of data. `ocnode.training.data.DataModule` holds what they share."""
