"""What every layer needs: dtypes, devices, errors, settings, locks and pickling."""
