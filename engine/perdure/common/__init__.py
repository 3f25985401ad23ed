"""What every layer needs: errors, text and JSON. Nothing here knows about scripts or runs."""
