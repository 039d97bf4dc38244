"""Finding this user's apps, and talking to an app's shim, supervisor and worker."""
