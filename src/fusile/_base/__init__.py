"""What every layer needs: dtypes, devices, errors, settings and pickling."""
