"""Infrastructure: errors, spec fields, storage, progress, devices and process groups."""
