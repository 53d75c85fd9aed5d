"""What a job says about its result."""
