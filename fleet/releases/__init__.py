"""What is deployed where: uploading releases, choosing one, and pruning old ones."""
