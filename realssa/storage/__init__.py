"""Files and folders: settings, the cache, downloads, listings, claims on output folders and atomic writes."""
