"""The components of an edit: weight deltas and activation interventions."""
