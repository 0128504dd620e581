"""What episodes are played under and judged by: parameters, faults and limits. No JAX."""
