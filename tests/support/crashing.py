async def crash_and_restart(zf):
    """Kill and start again. On PostgreSQL the new node must wait for the old one's leases."""
    await zf.restart()
    await zf.advance(zf.settings.lease_seconds + 1)
