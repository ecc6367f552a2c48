"""The host's share of a batch: the fits that need more than one Newton run, and every fit's inference."""
