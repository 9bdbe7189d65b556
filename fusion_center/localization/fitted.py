"""What `sonomesh.studies.confidence_fit` fits on simulated rooms."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from fusion_center.localization.set_network import SetNetwork

RANKING_FILE = Path(__file__).with_name("ranking.json")
HIT_MODEL_FILE = Path(__file__).with_name("hit_model.json")


@cache
def ranking_weights() -> Mapping[str, float]:
    """By the name of the feature that each multiplies in a hypothesis's log odds."""
    return dict(json.loads(RANKING_FILE.read_text(encoding="utf-8")))


@cache
def hit_model() -> SetNetwork:
    """Of the probability that a position is a hit."""
    return SetNetwork.parsed(json.loads(HIT_MODEL_FILE.read_text(encoding="utf-8")))
