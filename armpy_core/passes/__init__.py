"""Rewrites that serve every backend."""

from armpy_core.graph import Graph
from armpy_core.passes import (
    algebra,
    angles,
    attention,
    broadcasts,
    composites,
    convolutions,
    integers,
    products,
    transposes,
)
from armpy_core.passes.labels import without_labelling
from armpy_core.passes.rewriter import rewrite

# Transposes that only move axes of size 1 must sink with the rest before they become reshapes.
_PASSES = (
    (
        *algebra.RULES,
        *angles.RULES,
        *attention.RULES,
        *broadcasts.RULES,
        *composites.RULES,
        integers.move_stored_values,
        *products.RULES,
        *transposes.RULES,
    ),
    (
        *algebra.RULES,
        *convolutions.RULES,
        *integers.RULES,
        transposes.as_reshape,
        attention.transpose_before_merging,
    ),
)


def simplify(graph: Graph) -> Graph:
    for rules in _PASSES:
        graph = rewrite(graph, rules)
    return without_labelling(graph)
