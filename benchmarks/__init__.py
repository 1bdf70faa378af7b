"""Measures this tool beside the other ways to do its job. See docs/performance.md."""
