"""The formats that are stored or sent to Temporal. Add to them; never remove, rename or reinterpret a field."""
