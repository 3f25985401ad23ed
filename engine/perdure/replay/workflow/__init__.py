"""The Temporal workflows. They drive the core, and name their activities by string."""
