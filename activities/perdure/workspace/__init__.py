"""Where agents work: what they may touch, the sandbox that holds them to it, and private git trees."""
