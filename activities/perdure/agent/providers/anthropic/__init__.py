"""The provider `anthropic`, which calls the Messages API."""
