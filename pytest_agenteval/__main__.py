"""`python -m pytest_agenteval`."""

from .cli import main

raise SystemExit(main())
