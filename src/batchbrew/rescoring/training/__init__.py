"""Learning a score from targets and decoys, and checking it."""
