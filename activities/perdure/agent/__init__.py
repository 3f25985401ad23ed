"""An agent: the turn loop, its transcript, structured output, and the model behind it."""
