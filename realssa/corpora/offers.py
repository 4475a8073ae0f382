"""The corpora that anyone may download, and on what terms."""

from collections.abc import Mapping
from typing import NamedTuple

from realssa.corpora.corpus import Role


class Offer(NamedTuple):
    """A corpus that `realssa download` knows."""

    title: str
    role: Role
    licence: str
    credit: str
    address: str  # of the folder that holds the archives
    archives: Mapping[str, str | None]  # name → MD5, where one is published
    optional: tuple[str, ...] = ()  # archives that come only when asked for


OFFERS = {
    "librispeech": Offer(
        "LibriSpeech",
        "speech",
        "CC BY 4.0 (https://creativecommons.org/licenses/by/4.0/)",
        "V. Panayotov, G. Chen, D. Povey and S. Khudanpur, and the LibriVox readers",
        "https://www.openslr.org/resources/12",
        {
            "dev-clean.tar.gz": "42e2234ba48799c1f50f24a7926300a1",
            "test-clean.tar.gz": "32fa31d27d2e1cad72775fee3f4849a9",
            "train-clean-100.tar.gz": "2a93770f6d5c6c964bc36631d331a522",
            "train-clean-360.tar.gz": "c0e676e450a7ff2f54aeade5171606fa",
            "train-other-500.tar.gz": "d1a0fd59409feb2c614ce4d30c387708",
            "dev-other.tar.gz": "c8d0bcc9cca99d4f8b62fcc847357931",
            "test-other.tar.gz": "fb5a50374b501bb3bac4815ee91d3135",
        },
        ("train-clean-360.tar.gz", "train-other-500.tar.gz", "dev-other.tar.gz", "test-other.tar.gz"),
    ),
    "wham": Offer(
        "WHAM! noise",
        "noise",
        "CC BY-NC 4.0, non-commercial use only (https://creativecommons.org/licenses/by-nc/4.0/)",
        "the authors of WHAM! (http://wham.whisper.ai/)",
        "https://my-bucket-a8b4b49c25c811ee9a7e8bba05fa24c7.s3.amazonaws.com",
        {"wham_noise.zip": None},
    ),
    "grid": Offer(
        "GRID",
        "target",
        "CC BY 4.0 (https://creativecommons.org/licenses/by/4.0/)",
        "M. Cooke, J. Barker, S. Cunningham and X. Shao (doi:10.5281/zenodo.3625687)",
        "https://zenodo.org/records/3625687/files",
        dict.fromkeys(["alignments.zip", *(f"s{number}.zip" for number in range(1, 35) if number != 21)]),
    ),
    "esc50": Offer(
        "ESC-50",
        "events",
        "CC BY-NC 3.0, non-commercial use only (https://creativecommons.org/licenses/by-nc/3.0/)",
        "K. Piczak, and the Freesound contributors named in its LICENSE file",
        "https://github.com/karolpiczak/ESC-50/archive",
        {"master.zip": None},
    ),
}
