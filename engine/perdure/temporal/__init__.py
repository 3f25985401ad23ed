"""The Temporal workflow that drives a run. It imports only the core, and names its activities by string."""
