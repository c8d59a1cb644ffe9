"""`python -m linmod` is the command `linmod`."""

from linmod.edges.cli.main import main

raise SystemExit(main())
