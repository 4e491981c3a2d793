"""The verdicts by which a run says what is wrong with it. docs/not-learning.md states their rules."""
