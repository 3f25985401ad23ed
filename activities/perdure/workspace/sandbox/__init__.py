"""What an agent may read and change, and the sandbox and file access that enforce it."""
