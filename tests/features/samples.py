"""Boxes for the dictionaries under test."""

BOUNDS = [[0.1, -3.0], [0.7, 5.0]]


SIDE = [[-3.0], [5.0]]
