"""The one training loop, and what it is given: views, seeds, schedules, density control and exposure."""
