"""All-pairs shortest paths. In the min-plus semiring, squaring a matrix of distances doubles the edges allowed."""

import numpy as np

import kernsmith as ks

rng, n = np.random.default_rng(0), 200
edges = np.where(rng.random((n, n)) < 0.02, rng.uniform(1, 10, (n, n)), np.inf).astype(np.float32)
np.fill_diagonal(edges, 0)

distances = edges
for _ in range((n - 1).bit_length()):
    distances = ks.ops.matmul(distances, distances, semiring="min_plus")

floyd_warshall = edges.astype(np.float64)
for via in range(n):
    floyd_warshall = np.minimum(floyd_warshall, floyd_warshall[:, [via]] + floyd_warshall[via])
np.testing.assert_allclose(distances, floyd_warshall, rtol=1e-6)
connected = np.isfinite(distances)
print(f"{connected.mean():.0%} of pairs are connected, at most {distances[connected].max():.1f} apart")
