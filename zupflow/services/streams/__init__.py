"""What the open event streams of one node share."""
