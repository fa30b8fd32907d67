import pytest

from ocnode.datamodules.scene_file import read_scene
from ocnode.errors import OcnodeError

ONE = "starts: [0, 0]\ntargets: [1, 1]\n"
NESTED = "".join(f"  - &a{at + 1} [{f'*a{at}, ' * 9}]\n" for at in range(20))
FAULTS = {
    "a long list, repeated": (f"starts: [&a [{'0, ' * 5000}], {'*a, ' * 200}]", "the limits are"),
    "aliases of aliases": (f"{ONE}horizon:\n  - &a0 [0]\n{NESTED}", "horizon"),
    "deep brackets": ("[" * 600, "not valid YAML"),
    "an impossible date": (ONE + "horizon: 2024-13-45", "not valid YAML"),
    "a decimal comma": (ONE + "radius: 0,4", "decimals with a point"),
    "a large file": ("#" * 2**21, "over 1 MB"),
}


@pytest.mark.parametrize(("text", "fault"), FAULTS.values(), ids=FAULTS)
def test_a_hostile_or_mistyped_scene_is_refused_by_name(tmp_path, text, fault):
    (path := tmp_path / "scene.yaml").write_text(text)
    with pytest.raises(OcnodeError, match=f"scene.yaml.*{fault}"):
        read_scene(path, None)


def test_a_typographic_minus_is_a_minus(tmp_path):
    (path := tmp_path / "scene.yaml").write_text(ONE.replace("[1", "[−1"), "utf-8")
    assert read_scene(path, None)["targets"] == [[-1, 1]]
