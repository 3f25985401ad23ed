"""The codec endpoint, through which the Temporal UI reads what perdure keeps in its store."""
