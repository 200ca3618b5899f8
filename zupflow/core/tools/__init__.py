"""Apps, installations, their tools and their credentials: records and pure rules."""
