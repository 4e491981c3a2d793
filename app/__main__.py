from joyride.cli import main

main()
