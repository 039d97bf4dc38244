"""Whether an app fits a device."""
