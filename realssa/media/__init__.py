"""Files → samples and mouth frames, on one timeline."""
