"""General helpers for versions, wheel tags, text, files and downloads. None knows of GPUs."""
