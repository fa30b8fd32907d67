from functools import partial
from math import log

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from ocnode.classification import Classifier, FocalLoss
from ocnode.classification.calibration import Calibration
from ocnode.classification.cubes import Scan, cube_logits, leading_cubes
from ocnode.classification.objective import regularisers
from ocnode.classification.screening import Screening, auc
from ocnode.errors import OcnodeError
from ocnode.nn import DoubleSymmetric
from ocnode.numerics import Backprop, Euler, Recompute, Solver

small = partial(Classifier, "ab", widths=[3, 4], steps=2)


def parameters(model):
    return sum(weight.numel() for weight in model.parameters())


def test_state_layers_add_no_parameters_and_control_layers_do():
    counts = [parameters(small((1, 8, 8), steps=steps)) for steps in (1, 4, 64)]
    assert len(set(counts)) == 1
    per_layer = sum(9 * width**2 + 2 * width for width in (3, 4))
    assert parameters(small((1, 8, 8), control_layers=3)) == counts[0] + per_layer


@pytest.mark.parametrize("normalisation", ["layer", "instance", "pixel", "none"])
@pytest.mark.parametrize("shape", [(3, 9, 8), (1, 6, 5, 4)])
def test_no_sample_affects_another_even_in_training(shape, normalisation):
    field = partial(DoubleSymmetric, normalisation=normalisation)
    model = small(shape, field=field, normalisation=normalisation).double()
    images = torch.rand(3, *shape)
    torch.testing.assert_close(model(images)[:1], model(images[:1]))


def test_solving_a_batch_in_parts_changes_no_gradient(monkeypatch):
    model, images = small((1, 4, 4)).double(), torch.rand(5, 1, 4, 4)

    def gradient(solver):
        return torch.autograd.grad(model(images, solver).square().sum(), [*model.parameters()])

    whole = gradient(Solver(steps=2))
    monkeypatch.setattr("ocnode.classification.classifier._floats", lambda _: 100)
    parted = Solver(steps=2, gradient=Recompute())
    torch.testing.assert_close(gradient(parted), whole)
    assert parted.tally.solves == 3 + 1


def test_a_refined_model_starts_where_it_was():
    model, images = small((1, 8, 8)).double(), torch.rand(3, 1, 8, 8)
    on_a_finer_grid = model(images, Solver(steps=4))
    torch.testing.assert_close(model.refine(control_layers=3, steps=4)(images), on_a_finer_grid)
    assert [len(block.layers) for block in model.odes] == [3, 3]


def test_predict_proba_takes_pixels_in_their_usual_forms_and_refuses_others():
    model, pixels = small((1, 8, 8)), np.random.default_rng(0).integers(256, size=(3, 8, 8))
    expected = model(torch.tensor(pixels / 255)[:, None]).softmax(1)
    for form in pixels, pixels.astype("u1"), pixels.astype("u2") * 257, pixels[:, None] / 255:
        torch.testing.assert_close(model.predict_proba(form), expected)
    assert model.predict_proba(pixels[:0]).shape == (0, 2)
    for form, fault in (pixels * 1.0, "floats from 0 to 1"), (pixels[..., None], "channels first"):
        with pytest.raises(OcnodeError, match=fault):
            model.predict_proba(form)


def test_the_model_runs_on_another_device_and_in_mixed_precision():
    for shape in (1, 8, 8), (1, 8, 8, 8):
        model, images = small(shape, scheme=Euler()), torch.rand(2, *shape)
        with torch.autocast("cpu"):
            rounded = model(images)
        torch.testing.assert_close(rounded.float(), model(images), atol=0.05, rtol=0)
        assert model.to("meta")(images.to("meta")).shape == (2, 2)


def test_the_focal_loss_is_equation_4_3():
    logits = torch.tensor([[0.2, 0.8], [0.9, 0.1]]).log()
    labels, counts = torch.tensor([1, 1]), torch.tensor([90, 10])
    expected = [-10 * 0.2**2 * log(0.8), -10 * 0.9**2 * log(0.1)]
    assert FocalLoss().focal(logits, labels, counts).tolist() == pytest.approx(expected)
    plain = FocalLoss(0, balanced=False).focal(logits, labels, counts)
    torch.testing.assert_close(plain.mean(), cross_entropy(logits, labels))


def test_a_certain_sample_has_a_finite_gradient():
    logits = torch.tensor([[200.0, 0.0], [0.0, 200.0]], requires_grad=True)
    FocalLoss(0.5).focal(logits, torch.tensor([0, 0]), torch.ones(2)).sum().backward()
    assert logits.grad.tolist() == [[0, 0], [-2, 2]]


def test_the_regularisers_spare_normalisations_and_enter_the_loss():
    model = Classifier("ab", (1, 4, 4), widths=[2], horizon=3.0)
    for weight in model.parameters():
        weight.data.fill_(1)
    model.odes[0].layers[1].kernel.data.fill_(3)
    outside = (2 * 9 + 2) + (2 * 2 + 2) + (2 * 2 + 2)
    size, change = outside / 2 + 3 * 36 * (1 + 9) / 4, 36 * 2**2 / 3 / 2
    assert regularisers(model) == (size, change)
    batch = torch.zeros(1, 1, 4, 4), torch.tensor([0]), torch.ones(2)
    terms = FocalLoss(0, False, 0.1, 0.01)(model, Solver(), *batch)
    assert terms["loss"].item() == pytest.approx(log(2) + 0.1 * size + 0.01 * change)


@pytest.mark.parametrize("normalisation", ["layer", "batch"])
def test_recomputing_a_batch_in_parts_changes_nothing(normalisation):
    model = Classifier("ab", (1, 4, 4), widths=[2], normalisation=normalisation).double()
    batch = torch.rand(7, 1, 4, 4).double(), torch.arange(7) % 2, torch.tensor([3, 1])
    losses = [FocalLoss()(model, Solver(gradient=way), *batch) for way in (Backprop(), Recompute())]
    gradients = [torch.autograd.grad(terms["loss"], model.parameters()) for terms in losses]
    torch.testing.assert_close((losses[1], gradients[1]), (losses[0], gradients[0]))


def test_several_leaders_teach_through_their_mean_odds():
    model, scan = small((1, 4, 4, 4), spacing=1.0).double(), torch.randn(12, 4, 4).double()
    scan = Scan(300 * scan, torch.tensor([[x, 0, 0] for x in range(9)]))
    odds = cube_logits(model, scan).diff().exp().topk(3, dim=0).values.mean()
    batch = leading_cubes(model, [scan], 3), torch.tensor([1]), torch.ones(2)
    focal = FocalLoss(0, balanced=False)(model, Solver(model.scheme, model.steps), *batch)["focal"]
    torch.testing.assert_close(focal, (1 + 1 / odds).log())


def test_each_window_is_a_channel_from_0_to_1():
    model = Classifier("ab", (1, 2, 2, 2), 1.0, widths=[2], windows=[(-1000, 0), (100, 500)])
    cubes = torch.tensor([-2000.0, -500, 200, 900]).view(4, 1, 1, 1, 1).expand(-1, 1, 2, 2, 2)
    assert model.scaled(cubes)[:, :, 0, 0, 0].tolist() == [[0, 0], [0.5, 0], [1, 0.25], [1, 1]]


def test_few_samples_move_the_offsets_little_from_what_the_loss_implies():
    labels, logits = (torch.arange(40) < 10).long(), torch.zeros(40, 2)
    logits[:, 1] = 2 * labels - 1 + 2**0.5 * torch.randn(40)  # calibrated for equal classes
    drifts = []
    for copies in (1, 500):
        calibration = Calibration(2)
        calibration.fit((logits + torch.tensor([0, 0.6])).repeat(copies, 1), labels.repeat(copies))
        drifts.append(abs(calibration.offsets.diff().item() - log(1 / 3)))
    assert drifts[0] < drifts[1] / 2


def test_differentiating_the_winners_gives_the_gradient_of_the_full_maximum(monkeypatch):
    monkeypatch.setattr(Classifier, "block_size", 3)
    model = small((1, 4, 4, 4), spacing=1.0).double()
    model.deviation.fill_(800)
    scans = [
        Scan(torch.randint(-1000, 400, (9, 8, 7)).short(), torch.randint(4, (count, 3)))
        for count in (7, 11)
    ]
    labels, counts = torch.tensor([0, 1]), torch.tensor([3.0, 1.0])

    def gradient(loss):
        return torch.autograd.grad(loss.sum(), list(model.parameters()))

    worst = torch.stack([model(scan.cubes(4)).softmax(1)[:, 1].max() for scan in scans])
    right = torch.where(labels == 1, worst, 1 - worst)
    full = -4 / counts[labels].double() * (1 - right) ** 2 * right.log()
    ours = FocalLoss().focal(model(leading_cubes(model, scans, 1)[:, 0]), labels, counts)
    torch.testing.assert_close(gradient(ours), gradient(full), rtol=1e-9, atol=1e-12)
    assert not cube_logits(model, scans[0]).requires_grad


@pytest.mark.parametrize("classes", [2, 4])
def test_calibration_undoes_a_wrong_scale_and_prior(classes):
    truth = (2 * torch.randn(20_000, classes) + torch.arange(classes)).double().log_softmax(1)
    labels, logits = torch.multinomial(truth.exp(), 1)[:, 0], truth / 3 - torch.arange(classes)
    calibration = Calibration(classes)
    assert (calibration(logits) - truth.exp()).abs().mean() > 0.2
    calibration.fit(logits, labels)
    assert (calibration(logits) - truth.exp()).abs().mean() < 0.01


def test_calibration_of_a_few_samples_claims_no_certainty_and_keeps_the_ranking():
    logits, labels = torch.tensor([[0, -9.0], [0, -8], [0, 8], [0, 9]]), torch.tensor([0, 0, 1, 1])
    calibration = Calibration(2)
    calibration.fit(logits, labels)
    assert calibration(logits)[:, 1].tolist() == pytest.approx([0.25, 0.25, 0.75, 0.75], abs=0.02)
    calibration.fit(logits, 1 - labels)
    assert (calibration(logits)[:, 1].diff() > 0).all()
    calibration.fit(logits / 1e4, labels)
    assert calibration(torch.tensor([[0, 1.0]]))[0, 1] < 0.8


@pytest.mark.parametrize(("positives", "missed"), [(10, 0), (38, 0), (39, 1), (100, 4)])
def test_the_threshold_is_the_highest_that_reaches_the_sensitivity(positives, missed):
    labels, probabilities = (torch.arange(200) < positives).long(), torch.rand(200).double()
    calibration = Calibration(2)
    calibration.fix_threshold(probabilities, labels, 0.95)
    weakest = probabilities[:positives].sort().values[missed]
    assert torch.equal(probabilities >= calibration.threshold, probabilities >= weakest)


@pytest.mark.parametrize("positives", [20, 27, 50])
def test_the_threshold_reaches_the_sensitivity_on_new_samples(positives):
    calibration, reached = Calibration(2), []
    for probabilities in torch.rand(2000, positives, generator=torch.Generator().manual_seed(0)):
        calibration.fix_threshold(probabilities, torch.ones(positives), 0.95)
        reached.append(1 - calibration.threshold.item())  # of uniform probabilities
    assert 0.95 <= np.mean(reached) < 0.99


def test_the_measures_of_the_thesiss_table():
    counts = torch.tensor([40, 398, 1560, 2])  # Table 4.1
    flagged, labels = (
        torch.tensor(x).repeat_interleave(counts) for x in ([1, 1, 0, 0], [1, 0, 0, 1])
    )
    report = Screening(flagged.double(), flagged, labels).report(np.arange(2000), 200)
    assert list(report.values())[:4] == counts.tolist()
    expected = {"sensitivity": 40 / 42, "ppv": 40 / 438, "specificity": 1560 / 1958}
    expected["auc"] = (expected["sensitivity"] + expected["specificity"]) / 2
    assert {name: report[name] for name in expected} == pytest.approx(expected)
    error = (1560 * 398 / 1958**3) ** 0.5
    width = report["specificity_high"] - report["specificity_low"]
    assert width == pytest.approx(2 * 1.96 * error, rel=0.15)


def test_more_scans_of_the_same_patients_do_not_narrow_an_interval():
    probabilities = torch.rand(60).double()
    once = Screening(probabilities, (probabilities > 0.5).long(), probabilities.bernoulli().long())
    thrice = Screening(*(column.repeat(3) for column in once))
    a, b = once.report(np.arange(60), 50), thrice.report(np.tile(np.arange(60), 3), 50)
    assert (b["auc_low"], b["auc_high"]) == pytest.approx((a["auc_low"], a["auc_high"]))


def test_auc_tells_large_scores_apart():
    assert auc(torch.tensor([50.0, 60, 70, 80]), torch.tensor([0, 1, 0, 1])) == 0.75
