"""An HTTP server that speaks LibreTranslate's protocol. `server.serve` runs it."""
