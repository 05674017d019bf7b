"""Running models in this process: their weights, quantized layers, tokens and the one queue to them."""
