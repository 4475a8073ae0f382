"""Writing a data set in the formats that other tools read. `job.export` does it."""
