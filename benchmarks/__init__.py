"""Time tosagen beside ExecuTorch. Run `nox -s bench`; docs/performance.md has the method."""
