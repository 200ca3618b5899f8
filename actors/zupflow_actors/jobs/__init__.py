"""Job handlers that need no actor: schedules, webhooks and maintenance."""
