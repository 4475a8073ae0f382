"""One trainer for every model: `train(plan_training(TrainingRequest(model, data, ...)), folder)`."""

from realssa.training.crops import Crops
from realssa.training.job import train
from realssa.training.planning import NothingToTrain, TrainingPlan, TrainingRequest, plan_training
from realssa.training.resuming import run_folder
from realssa.training.runs import TrainedRun, read_run, run_of

__all__ = [
    "Crops",
    "NothingToTrain",
    "TrainedRun",
    "TrainingPlan",
    "TrainingRequest",
    "plan_training",
    "read_run",
    "run_folder",
    "run_of",
    "train",
]
