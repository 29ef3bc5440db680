"""The one schedule that all GPUs share."""
