"""Routes for apps, installations, grants and the Connect page."""
