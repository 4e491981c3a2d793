"""Networks of vectors in float64, one step at a time, from the weights by name."""

import numpy as np


def linear(weights, name, inputs):
    return weights[f"{name}.weight"].astype(float) @ inputs + weights[f"{name}.bias"]


def relu(inputs):
    return np.maximum(inputs, 0)


def lstm(weights, name, inputs, state, first):
    """Returns the new hidden and cell state."""
    hidden, cell = np.zeros_like(state, float) if first else state
    gates = sum(
        weights[f"{name}.weight_{key}"].astype(float) @ values + weights[f"{name}.bias_{key}"]
        for key, values in (("ih", inputs), ("hh", hidden))
    )
    admit, forget, new, show = np.split(gates, 4)
    cell = cell / (1 + np.exp(-forget)) + np.tanh(new) / (1 + np.exp(-admit))
    return np.array([np.tanh(cell) / (1 + np.exp(-show)), cell])
