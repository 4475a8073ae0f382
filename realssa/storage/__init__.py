"""Settings, the cache folder, model files, text files and atomic writes."""
