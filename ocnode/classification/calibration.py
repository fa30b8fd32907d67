"""From logits to probabilities that can be taken at face value, and to a decision."""

from math import ceil

import torch
from torch import Tensor, nn

RIDGE = 1e-3  # keeps the slope finite where the logits say nothing
STEEPNESS = 1.5  # the prior's deviation of log a above 0: few samples can't justify a steep slope
DRIFT = 0.3  # the scale of the prior on b around what the loss implies; its tails are heavy


class Calibration(nn.Module):
    """p = softmax(a · logits + b), which for two classes is Platt's scaling.

    The slope a > 0 undoes the focal loss's timidity and keeps the ranking. The offsets b undo
    the class weights, and so restore the prevalence of the validation data. A fully trained model
    needs b = log(prevalence / trained shares); few samples move b only a little from there.
    """

    slope: Tensor
    offsets: Tensor
    threshold: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.register_buffer("slope", torch.ones(()))
        self.register_buffer("offsets", torch.zeros(classes))
        self.register_buffer("threshold", torch.tensor(0.5))

    def forward(self, logits: Tensor) -> Tensor:
        return self.log_probabilities(logits).exp()

    def log_probabilities(self, logits: Tensor) -> Tensor:
        return (self.slope.to(logits) * logits + self.offsets.to(logits)).log_softmax(1)

    @torch.enable_grad()
    def fit(self, logits: Tensor, labels: Tensor, shares: Tensor | None = None) -> None:
        """Maximise the likelihood of held-out `labels`, (n), given their logits, (n, classes).

        Arguments:
            shares: Each class's share of the training loss, in any unit. Unset, they are equal.
        """
        logits, classes = logits.detach().cpu().double(), len(self.offsets)
        # Platt's targets, (m + 1)/(m + 2) in a class of m, stop a few separable samples from
        # claiming certainty.
        counts = labels.bincount(minlength=classes).double()
        doubt = 1 / (counts[labels, None] + 2)
        implied = (counts if shares is None else counts / shares.cpu()).log()
        is_label = nn.functional.one_hot(labels, classes).bool()
        targets = torch.where(is_label, 1 - doubt, doubt / (classes - 1))
        centre = logits.mean(0)
        spread = (logits - centre).std(1).mean().clamp(min=1e-3)
        standard = (logits - centre) / spread

        fitted = torch.zeros(1 + classes, dtype=torch.float64, requires_grad=True)
        optimizer = torch.optim.LBFGS([fitted], max_iter=100, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            value = nn.functional.cross_entropy(fitted[0].exp() * standard + fitted[1:], targets)
            steep = (fitted[0] - spread.log()).relu() / STEEPNESS
            drift = fitted[1:] - fitted[0].exp() / spread * centre - implied
            doubted = (2 * (drift - drift.mean()).square() / DRIFT**2).log1p().sum()
            value = value + (RIDGE * fitted[0] ** 2 + steep**2 / 2 + doubted) / len(labels)
            value.backward()
            return value

        optimizer.step(loss)
        slope = fitted.detach()[0].exp() / spread
        self.slope.copy_(slope)
        self.offsets.copy_(fitted.detach()[1:] - slope * centre)

    def fix_threshold(self, probabilities: Tensor, labels: Tensor, sensitivity: float) -> None:
        """Flag the fewest samples, (n), so that a new positive one is flagged with this chance.

        Among m positive samples, a new one ranks above the kth with the chance k / (m + 1).
        """
        positives = probabilities[labels == 1].sort(descending=True).values
        flagged = ceil(round(sensitivity * (len(positives) + 1), 9))
        weakest = positives[min(max(flagged, 1), len(positives)) - 1]
        # Halfway to the next sample, rounding can't change a decision.
        below = probabilities.where(probabilities < weakest * (1 - 1e-5), 0).max()
        self.threshold.copy_((weakest + below) / 2)
