"""Trials, past tasks, and what trials show of their space."""
