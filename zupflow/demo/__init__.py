"""`zupflow demo`: a delegated refund that survives `kill -9`. The scenario is in `story`."""
