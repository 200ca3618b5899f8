"""The Console: server-rendered pages that call the API's handlers with the same authorization."""
