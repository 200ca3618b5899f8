"""Stores, the job queue and migrations, written once in the SQL that both databases share."""
