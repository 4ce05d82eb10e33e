"""Programs that run under PYTHON, the interpreter that has PyTorch."""
