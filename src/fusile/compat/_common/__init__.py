"""What several dialects need. Each file's first line says what it is for."""
