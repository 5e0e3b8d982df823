def store_in_half(graph, target):
    return graph
