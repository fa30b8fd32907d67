"""One thin LightningModule per application. `ocnode.training.task.Task` holds what they share."""
