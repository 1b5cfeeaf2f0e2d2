"""What every layer needs: dtypes, devices, errors, settings, locks, pickling and the hosts."""
