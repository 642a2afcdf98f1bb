"""From the wide language that is recorded to the small core that backends speak."""
