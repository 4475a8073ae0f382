import pytest
import soundfile

from realssa.metrics import Trial


@pytest.fixture(scope="session")
def golden(shared):
    def trial(name):
        folder = shared / "golden" / "metrics"
        kinds = ("estimate", "reference", "mixture")
        return Trial(*(soundfile.read(folder / kind / f"{name}.flac", dtype="float32")[0] for kind in kinds))

    return trial
