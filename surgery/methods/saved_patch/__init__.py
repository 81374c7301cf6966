"""`method: patch`: include a saved patch as one edit."""
