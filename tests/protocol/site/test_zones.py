import numpy as np
import pytest

from protocol.errors import InputError
from protocol.layout import Layout
from protocol.site.config import load_site
from protocol.site.edits import editing
from protocol.site.saving import create_site
from protocol.zones import zones_at
from sonomesh.live.recording import Setup
from sonomesh.presets import resolve_preset


def site_with(folder, zones):
    create_site(folder, Layout(("a",), np.ones((1, 3)), (5, 4, 3)))
    with (folder / "site.toml").open("a", encoding="utf-8") as file:
        file.write(f"\n[zones]\n{zones}\n")
    return load_site(folder)


def test_zones_outlast_an_edit_and_reach_a_recording(tmp_path):
    site_with(tmp_path, 'sofa = [[3, 2], [1, 1]]\n"Küche" = [[0, 0], [4, 0], [0, 4]]')
    with editing(tmp_path) as draft:
        draft.invite("b", (2, 2, 2))
        draft.set(height=1.2)
    site = load_site(tmp_path)
    stored = Setup.of(site.layout(), resolve_preset("default")).model_dump()
    zones = Setup.model_validate(stored).change(tmp_path).layout.zones
    assert (site.height, len(site.nodes)) == (1.2, 2)
    found = [zones_at(zones, *point) for point in ((1.5, 1.5), (2.9, 1.9), (4, 3))]
    assert found == [["sofa", "Küche"], ["sofa"], []]


@pytest.mark.parametrize(
    ("zones", "cause"),
    [
        ("sofa = [1, 2]", "sofa has no outline"),
        ("sofa = [[1, 2], [nan, 3]]", "sofa has no outline"),
        ("sofa = [[1, 2], [1, 3]]", "encloses no floor"),
        ("sofa = [[0, 0], [1, 1], [1, 0], [0, 1]]", "sides cross"),
        ("sofa = [[100, 100], [300, 200]]", "sofa lies outside"),
        ("sofa = [[0, 0], [1, 1]]\nSofa = [[2, 2], [3, 3]]", "2 zones are called sofa"),
        ('"" = [[0, 0], [1, 1]]', "give it a name"),
    ],
)
def test_a_wrong_zone_is_named(tmp_path, zones, cause):
    with pytest.raises(InputError, match=cause):
        site_with(tmp_path, zones)
