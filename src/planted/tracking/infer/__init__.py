"""Inference: fit the model to a movie. `loop` says how the other modules fit together."""
