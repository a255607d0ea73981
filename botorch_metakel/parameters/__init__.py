"""Single parameters, and how names and labels are compared."""
