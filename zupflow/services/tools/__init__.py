"""Apps, installations, their tools and their credentials: use cases."""
