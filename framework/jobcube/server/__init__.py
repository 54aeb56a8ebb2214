"""The team server: an HTTP API and web pages over the engine."""
