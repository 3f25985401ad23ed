"""A run's first step on a worker: it is checked, planned and recorded, or it is refused."""
