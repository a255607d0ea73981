"""The one record of past trials, and what trials show of their space."""
