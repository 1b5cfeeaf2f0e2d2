"""Switches for warnings about code from 0.1. None is given: choose that era instead."""

from types import SimpleNamespace

broadcast_warning, keepdim_warning = SimpleNamespace(enabled=False), SimpleNamespace(enabled=False)
