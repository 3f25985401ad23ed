"""Code that open runs replay. A change in its behaviour needs a plan flag and a recorded history."""
