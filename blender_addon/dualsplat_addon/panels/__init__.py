"""The DualSplat tab of the viewport's sidebar."""

from . import capture, compose, review, setup

CLASSES = (*setup.CLASSES, *capture.CLASSES, *review.CLASSES, *compose.CLASSES)
