"""`make bench`: this driver beside the C driver. Documentation/performance.md has the method."""
