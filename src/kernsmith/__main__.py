from kernsmith.cli.app import main

main()
