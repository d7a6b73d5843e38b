"""Typed, frozen settings. Unknown keys are rejected."""
