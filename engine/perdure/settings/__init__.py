"""The user's set-up: the home, the configuration, programs, credentials and the connection to Temporal."""
