"""`python -m railwatch_tui` is the same as `railwatch`."""

from railwatch_tui.cli.main import main

main()
