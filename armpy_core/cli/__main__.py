from armpy_core.cli import main

raise SystemExit(main())
