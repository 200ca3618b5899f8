"""The HTTP API: one module of route handlers per resource.

A handler calls a store or a service and returns the response body. Its name is its OpenAPI
operation ID, and its docstring is the operation's description.
"""
