"""Lines about jobs and profiles, which commands print and the live view colors."""
