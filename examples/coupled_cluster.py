"""The ring term of coupled-cluster doubles, added to the residual and divided by the orbital energies in one kernel.

    t'[i, j, a, b] = (r[i, j, a, b] + sum over k, c of t[i, k, a, c] w[k, b, c, j]) / (e[i] + e[j] - e[a] - e[b])

No array is transposed, and the four-index denominator is never formed.
"""

import numpy as np

import kernsmith as ks

rng, occupied, virtual = np.random.default_rng(0), 6, 20
t, r = rng.standard_normal((2, occupied, occupied, virtual, virtual))
w = rng.standard_normal((occupied, virtual, virtual, occupied))
low, high = -rng.uniform(0.5, 2, occupied), rng.uniform(0.1, 3, virtual)
energies = np.ix_(low, low, high, high)

updated = ks.ops.contract(
    "ikac,kbcj->ijab", t, w, beta=1, c=r, epilogue=lambda acc, i, j, a, b: acc / (i + j - a - b), operands=energies
)

i, j, a, b = energies
np.testing.assert_allclose(updated, (r + np.einsum("ikac,kbcj->ijab", t, w)) / (i + j - a - b), atol=1e-12)
print(f"{updated.size:,} amplitudes, as NumPy has them")
