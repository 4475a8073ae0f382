import pytest

from realssa.training import loop, train


@pytest.fixture
def stop_at(monkeypatch):
    """Train with a save after every step, until the disk fills up in the step after `steps`."""

    def run(steps, plan, folder):
        learn = loop.TrainingLoop._learn

        def failing(self, batch):
            if self.progress.steps == steps:
                raise OSError(28, "No space left on device")
            learn(self, batch)

        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(loop, "SAVE_EVERY_S", 0)
            patch.setattr(loop.TrainingLoop, "_learn", failing)
            train(plan, folder)
        return folder

    return run
