"""Saving the workspace. The battery compares its panels with what each task logs."""

import json


def test_without_a_key_the_dashboard_asks_for_one(ocnode, wandb_server):
    assert "wandb login" in ocnode("dashboard", "--preset", "density", status=1).err
    assert not wandb_server


def test_the_workspace_is_saved_in_the_named_project(ocnode, wandb_server, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    keys = ("wandb.project=flows", "wandb.group=trial", "trainer=ddp")
    assert "/lab/flows?" in ocnode("dashboard", "--preset", "density", *keys).out
    (view,) = (query for query in wandb_server if "spec" in query)
    assert (view["entityName"], view["projectName"]) == ("lab", "flows")
    assert all(json.dumps(word) in view["spec"] for word in ("val/nll", "trial"))
