"""The benchmark, and the storage models that it shares with the tests."""
