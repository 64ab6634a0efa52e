"""``python -m skysift`` is the ``skysift`` command."""

from .cli import main

raise SystemExit(main())
