"""Follow faint particles through noisy movies."""
