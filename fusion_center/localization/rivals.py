"""The hypotheses beside the best: their share of the posterior, and how nearly they won."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fusion_center.localization.multistart import BROKEN_COST
from fusion_center.localization.ranking import Ranking
from protocol.arrays import Flags, Floats

MOST_LEAD = 15.0  # in SRP or z; a rival further behind tells no more
MOST_LOG_ODDS = 30.0  # the same, in the ranking's log odds
EVIDENCE_WEIGHT = 0.5  # about what the ranking gives to a unit of one channel's evidence
FAR_M = 0.5  # a position that is further off points at something else
TEMPERATURE = 3.0  # of the masses in the scatter, as the ranking is too sure of its order
SCATTER_M = (0.03, 1.0)  # what is added to that, and the most that one hypothesis counts


@dataclass(frozen=True, eq=False)
class Rivals:
    """`offsets` are of each hypothesis from the position. A rival lies beyond `radius_m`."""

    ranking: Ranking
    offsets: Floats
    radius_m: float

    @property
    def near_mass(self) -> float:
        """Of the hypotheses that are no rivals."""
        return float(self.ranking.masses[~self._is_rival].sum())

    @property
    def covariance(self) -> Floats:
        return np.asarray((self.offsets.T * self.ranking.masses) @ self.offsets)

    @property
    def whole(self) -> dict[str, float]:
        log_odds, (least_m, most_m) = self._log_odds, SCATTER_M
        masses, far = np.exp(log_odds / TEMPERATURE), self._gaps_m > FAR_M
        scatter_m = np.sqrt(masses @ np.minimum(self._gaps_m, most_m) ** 2 / masses.sum())
        return {
            "srp_lead": np.arcsinh(self._lead(self.ranking.features["srp"])),
            "z_lead": np.arcsinh(self._lead(self.ranking.features["z"])),
            "lead": np.arcsinh(-log_odds[self._is_rival].max(initial=-MOST_LOG_ODDS) / 2),
            "far_lead": np.arcsinh(-log_odds[far].max(initial=-MOST_LOG_ODDS) / 2),
            "scatter": np.log(scatter_m + least_m),
        }

    @property
    def by_channel(self) -> dict[str, Floats]:
        """The lead were each channel left out, and what the best rival explains more of it."""
        found = self.ranking.hypotheses
        explained = found.arrivals.evidence - np.minimum(found.early_costs, BROKEN_COST)
        gains = (explained - explained[0])[self._is_rival]
        without = self._log_odds[self._is_rival, None] - EVIDENCE_WEIGHT * gains
        return {
            "lead_without": np.arcsinh(-without.max(axis=0, initial=-MOST_LOG_ODDS) / 2),
            "rival_gain": np.arcsinh(gains[:1].sum(axis=0) / 2),
        }

    @cached_property
    def _gaps_m(self) -> Floats:
        return np.asarray(np.linalg.norm(self.offsets, axis=1))

    @cached_property
    def _is_rival(self) -> Flags:
        return self._gaps_m > self.radius_m

    @cached_property
    def _log_odds(self) -> Floats:
        """Against the best."""
        return np.asarray(
            np.maximum(self.ranking.log_odds - self.ranking.log_odds[0], -MOST_LOG_ODDS)
        )

    def _lead(self, scores: Floats) -> float:
        return float(scores[0] - scores[self._is_rival].max(initial=scores[0] - MOST_LEAD))
