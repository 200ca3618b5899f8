"""Use cases that span ports, shared by the API, the Console and the actors."""
