"""The search of a new task, and its rehearsal on past tasks."""
