"""Parse flags, call the API, print."""
