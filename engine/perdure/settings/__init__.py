"""The user's setup: the home, the configuration, programs, credentials and the connection to Temporal."""
