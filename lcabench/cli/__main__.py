from lcabench.cli import main

main()
