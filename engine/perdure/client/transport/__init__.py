"""A client's connections to Temporal, through its SDK or the local server's HTTP API."""
