"""Metrics of an estimate: one module per family, a catalogue of their names, and ways to choose and run them."""

from realssa.metrics.arrays import score
from realssa.metrics.catalogue import METRICS, QUICK, Metric, Need
from realssa.metrics.selection import Selection, choose_metrics
from realssa.metrics.trial import Trial, Unscorable

__all__ = ["METRICS", "QUICK", "Metric", "Need", "Selection", "Trial", "Unscorable", "choose_metrics", "score"]
