"""The default strategy's score beside those of Kernel Tuner 1.5.0's strategies, on recordings. No GPU.

    python benchmarks/search_compare.py tiled triton arbitrary schedules
    python benchmarks/search_compare.py benchmarks/results/gemm_tiled_h200.jsonl.gz

A name stands for some draws from a family of `search_synthetic.py`, and a path for a recording. A score is the
optimum's time over the best among the first B configurations.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import search_synthetic
from harness import report
from search_peer import peer_curves, strategy_map

from kernsmith.formats.recording import Recording
from kernsmith.report.scores import score_curves, scores_at, standard_error
from kernsmith.tuning.recordings import load

BUDGETS = (50, 100, 200)
PEERS = ("adaptive_tabu_greywolf", "hybrid_vndx", "firefly_algorithm", "genetic_algorithm", "pso")
#: How many trials are in flight: by default, and as for the peers, which hear each outcome before they propose again.
OURS = {"kernsmith": 16, "kernsmith, in_flight=1": 1}
FIRST_DRAW = 100  # design on earlier ones, so that these stay a fair test


def scored(recordings: Iterable[Recording], peers: Sequence[str], seeds: int, peer_seeds: int) -> dict[str, np.ndarray]:
    """Returns each strategy's scores, by recording, seed and budget."""
    scores = defaultdict(list)
    for place, recording in enumerate(recordings):
        first = place * max(seeds, peer_seeds)  # or all draws of a space would start at the same points
        own, theirs = range(first, first + seeds), range(first, first + peer_seeds)
        for name, in_flight in OURS.items():
            curves = score_curves(recording, "model", budget=BUDGETS[-1], seeds=own, in_flight=in_flight)
            scores[name].append(scores_at(curves, BUDGETS))
        for peer in peers:
            scores[peer].append(scores_at(peer_curves(recording, peer, BUDGETS[-1], theirs), BUDGETS))
    return {name: np.array(each) for name, each in scores.items()}


def show(scores: dict[str, np.ndarray]) -> None:
    means = {name: each.mean(axis=(0, 1)) for name, each in scores.items()}
    for name, each in scores.items():
        errors = np.linalg.norm([*map(standard_error, each)], axis=0) / len(each)
        report(f"  {name}", "  ".join(map("{:.3f} ± {:.3f}".format, means[name], errors)))
    ours, _ = map(means.pop, OURS)
    if means:
        leads = ours - np.max([*means.values()], axis=0)
        report("  lead over the best of the others", "  ".join(map("{:+.3f}".format, leads)), "0", all(leads >= 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("spaces", nargs="+", help=f"paths of recordings, or {', '.join(search_synthetic.FAMILIES)}")
    parser.add_argument("--draws", type=int, default=5, help="of each synthetic family")
    parser.add_argument("--seeds", type=int, default=8, help="on each recording or draw")
    parser.add_argument("--peer-seeds", type=int, default=2, help="for Kernel Tuner, whose best strategies are slow")
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=strategy_map, metavar="STRATEGY")
    options = parser.parse_args()
    if min(options.draws, options.seeds, options.peer_seeds) < 1:
        parser.error("--draws, --seeds and --peer-seeds must be at least 1")

    print(f"Scores at B = {', '.join(map(str, BUDGETS))}, with the standard error over seeds")
    for name in options.spaces:
        if name in search_synthetic.FAMILIES:
            print(f"{name}: synthetic, {options.draws} draws")
            recordings = (search_synthetic.recording(name, FIRST_DRAW + draw) for draw in range(options.draws))
            show(scored(recordings, options.peers, options.seeds, options.peer_seeds))
        else:
            print(name)
            show(scored([load(name)], options.peers, options.seeds, options.peer_seeds))


if __name__ == "__main__":
    main()
