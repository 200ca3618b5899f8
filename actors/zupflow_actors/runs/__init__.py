"""The run actor and the model connection actor."""
