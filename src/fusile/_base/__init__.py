"""What every layer needs: dtypes, errors and settings."""
