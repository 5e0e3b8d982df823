"""From a model to results: stages, placement, memory, bindings and the network that holds them."""
