"""For a dictionary that really holds the tasks: raw units, and bands that are proved."""
