"""Rendering and optimising splats. Nothing here knows of transients."""

from dualsplat.engine.interface import UNKNOWN_DEPTH, Engine, Frame, Rates, Target
from dualsplat.engine.state import Columns, State

__all__ = ["UNKNOWN_DEPTH", "Columns", "Engine", "Frame", "Rates", "State", "Target"]
