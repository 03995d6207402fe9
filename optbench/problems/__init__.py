"""What is minimised. Plugins and the built-in workloads are written against one contract."""
