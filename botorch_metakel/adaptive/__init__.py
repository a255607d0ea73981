"""For real logs: each task has its own offset and scale, and widths are measured."""
