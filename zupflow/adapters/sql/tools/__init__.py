"""Apps, installations, their tools and their credentials: SQL stores."""
