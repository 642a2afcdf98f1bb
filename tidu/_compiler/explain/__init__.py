"""What a person reads about a plan, a profile or this machine: one report, as text, for rich, or as HTML."""
