"""Belief propagation on sparse graphs, for any model of discrete states coupled in pairs."""

from planted.propagation.links import Links, link
from planted.propagation.messages import Propagation, Sweep

__all__ = ["Links", "Propagation", "Sweep", "link"]
