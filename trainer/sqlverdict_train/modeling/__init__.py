"""Models, devices and generation."""
