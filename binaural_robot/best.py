"""The model `best`."""

from binaural_robot.poster import PosterLocalizer as BestLocalizer

__all__ = ["BestLocalizer"]
