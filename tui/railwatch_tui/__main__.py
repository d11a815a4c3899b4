from railwatch_tui.cli.main import main

main()
