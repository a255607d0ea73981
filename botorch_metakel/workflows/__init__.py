"""What users call: a search, from their tables to their tables."""
