from batchbrew.cli import main

main()
