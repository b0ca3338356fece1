"""Ways to look at a graph and its backward pass. None of them changes any `.grad`."""

from engine.visual.drawing import draw
from engine.visual.nonfinite import NonFinite, first_nonfinite
from engine.visual.picture import Picture
from engine.visual.steps import Step
from engine.visual.walking import Walk, walk

__all__ = ["NonFinite", "Picture", "Step", "Walk", "draw", "first_nonfinite", "walk"]
