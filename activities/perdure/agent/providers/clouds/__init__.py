"""The providers `bedrock`, `vertex` and `foundry`, which call the Messages API through a cloud."""
