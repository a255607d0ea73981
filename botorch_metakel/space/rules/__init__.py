"""The language of rules, from a text to its condition. A `Space` checks its rules with it."""
