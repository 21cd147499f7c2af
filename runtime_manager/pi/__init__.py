"""Pi's process, RPC protocol and relay extension. It does not import Django."""
