"""The weights that `sonomesh.studies.confidence_fit` fits on simulated rooms."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Literal

WEIGHTS_FILE = Path(__file__).with_name("weights.json")


@cache
def weights(model: Literal["ranking", "belief"]) -> Mapping[str, float]:
    """By the name of the feature that each multiplies, in that model's log odds."""
    return dict(json.loads(WEIGHTS_FILE.read_text(encoding="utf-8"))[model])
