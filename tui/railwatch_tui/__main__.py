from railwatch_tui.cli import main

main()
