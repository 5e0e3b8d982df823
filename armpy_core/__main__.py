"""`python -m armpy_core` is the `armpy` command."""

from armpy_core.cli import main

raise SystemExit(main())
