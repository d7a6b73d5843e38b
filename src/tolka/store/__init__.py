"""Models on disk: tolka's own folders, Hugging Face folders, and the hub."""
