"""What happens when an Operator runs: memory, checks, the build cache and the call."""
