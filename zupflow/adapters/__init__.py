"""Implementations of the ports. Only `zupflow.main` names them."""
