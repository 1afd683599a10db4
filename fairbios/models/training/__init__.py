"""The training loop, base networks, loss terms and the inputs of a fit."""
