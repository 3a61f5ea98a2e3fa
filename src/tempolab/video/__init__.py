"""Finding, decoding and sampling videos."""
