"""The web page of a run, and its HTTP interface; docs/dashboard.md describes both."""

from sonomesh.dashboard.thread import Dashboard

__all__ = ["Dashboard"]
