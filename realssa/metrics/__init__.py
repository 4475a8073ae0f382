"""Metrics of one estimate: one module per family, a catalogue of their names, and a way to choose among them."""

from realssa.metrics.catalogue import FAMILIES, METRICS, QUICK, Metric, Need
from realssa.metrics.selection import Selection, choose_metrics
from realssa.metrics.trial import Trial, Unscorable

__all__ = ["FAMILIES", "METRICS", "QUICK", "Metric", "Need", "Selection", "Trial", "Unscorable", "choose_metrics"]
