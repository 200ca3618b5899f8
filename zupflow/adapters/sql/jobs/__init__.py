"""The job queue and dead jobs."""
