"""How close the default scenes are to the released RealSSA-Sim, by the SI-SNR of the unprocessed mixtures.

    python benchmarks/closeness.py --data ../shared/data

The released set's targets talk without long pauses, so LibriSpeech gives the targets here, and the other talkers too.
The mixtures are drawn and rendered as `realssa generate --no-split` does, but in memory and without faces.
"""

import argparse
from pathlib import Path

import pandas as pd

from realssa.corpora import Role, open_corpus
from realssa.metrics.ratios import si_snr
from realssa.simulation.renderer import render
from realssa.simulation.sampler import Sampler
from realssa.simulation.scene_files import DEFAULT_SCENES, load_scenes

FOLDERS: dict[Role, str] = {"speech": "LibriSpeech", "noise": "noise", "events": "events"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds LibriSpeech, noise and events")
    parser.add_argument("--count", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    corpora = {str(role): open_corpus(args.data / folder, role) for role, folder in FOLDERS.items()}
    corpora["target"] = corpora["speech"]
    stores = {role: corpus.store for role, corpus in corpora.items()}
    sampler = Sampler(load_scenes(DEFAULT_SCENES), {role: c.clips for role, c in corpora.items()}, "test", args.seed)
    sampler.check()
    lines = []
    for recipe in map(sampler.recipe, range(args.count)):
        stems, _ = render(recipe, stores)
        lines.append({"scene": recipe.scene, "si_snr": si_snr(stems.mixture[0], stems.target[0])})
    scores = pd.DataFrame(lines)
    by_scene = pd.concat([scores, scores.assign(scene="all")]).groupby("scene", sort=False)["si_snr"]
    print("SI-SNR of the mixtures (dB)")
    print(by_scene.agg(mixtures="count", mean="mean", deviation="std", error_of_mean="sem").round(2).to_string())


if __name__ == "__main__":
    main()
